nibfold_executable(nibfold-bench
    busy.c depth.c experts.c forward.c gbench.cc layout.c main.c model.c options.c read_limit.c shapes.c simulate.c sweep.c
    util.c workload.c)
target_link_libraries(nibfold-bench PRIVATE nibfold_console nibfold_io_static benchmark::benchmark
                      $<$<BOOL:${WITH_OPENMP}>:OpenMP::OpenMP_C>)
if(NIBFOLD_INSTALL)
    install(TARGETS nibfold-bench)
endif()

add_library(read_limit MODULE llama.cpp/read.c read_limit.c util.c)
nibfold_configure(read_limit)
target_link_libraries(read_limit PRIVATE nibfold_console nibfold_static m
                      $<$<BOOL:${WITH_OPENMP}>:OpenMP::OpenMP_C>)
