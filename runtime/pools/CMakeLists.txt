# For hosts that cannot have OpenMP. These are apart from the core, which links no thread library.
find_package(Threads REQUIRED)
add_library(nibfold_pools STATIC census.c crew.c pool.c waiting.c)
nibfold_configure(nibfold_pools)
target_link_libraries(nibfold_pools PUBLIC nibfold_static Threads::Threads)
