nibfold_executable(nibfold-bench
    busy.c experts.c forward.c gbench.cc layout.c main.c model.c options.c read_limit.c shapes.c simulate.c sweep.c
    util.c workload.c)
target_link_libraries(nibfold-bench PRIVATE nibfold_console nibfold_io_static benchmark::benchmark
                      $<$<BOOL:${WITH_OPENMP}>:OpenMP::OpenMP_C>)
if(NIBFOLD_INSTALL)
    install(TARGETS nibfold-bench)
endif()
