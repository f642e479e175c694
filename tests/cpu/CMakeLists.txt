cd_test(conv SOURCES drawing.c USES cd_kernels)
cd_test(map SOURCES drawing.c USES cd_kernels)
