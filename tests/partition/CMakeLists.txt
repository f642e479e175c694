cd_test(arena USES cd_partition)
cd_test(programs USES cd_random_job)
