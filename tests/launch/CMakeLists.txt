cd_script_test(launch.arrows arrows.sh ${PROJECT_SOURCE_DIR})

cd_test(job USES cd_launch cd_support)
cd_test(layers USES cd_launch cd_support)
cd_test(arguments USES cd_launch cd_support)
cd_test(views USES cd_launch cd_support)
