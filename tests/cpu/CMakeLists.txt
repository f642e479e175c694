cd_test(conv USES cd_kernels)
