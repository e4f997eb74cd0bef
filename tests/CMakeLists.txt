find_package(Threads REQUIRED)

add_library(nibfold_test_support STATIC
    support/files.c support/golden.c support/graphs.c support/products.c support/shapes.c support/tensors.c
    support/test.c)
nibfold_configure(nibfold_test_support)
target_link_libraries(nibfold_test_support PUBLIC nibfold_static nibfold_cmocka Threads::Threads m)
target_compile_definitions(nibfold_test_support PUBLIC
    TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}" WITH_OPENMP=$<BOOL:${WITH_OPENMP}>)
if(WITH_SIMDE)
    target_sources(nibfold_test_support PRIVATE support/emulated_vnni.c)
    set_source_files_properties(support/emulated_vnni.c PROPERTIES COMPILE_OPTIONS -O1)
    target_include_directories(nibfold_test_support SYSTEM PRIVATE ${NIBFOLD_SIMDE_INCLUDE})
    target_compile_definitions(nibfold_test_support PRIVATE NBF_HAVE_SIMDE)
endif()

# nibfold_test(name [labels...]) builds and registers test_<name>.c.
function(nibfold_test name)
    nibfold_executable(test_${name} test_${name}.c)
    target_link_libraries(test_${name} PRIVATE nibfold_test_support
                          $<$<BOOL:${WITH_IO}>:nibfold_io_static>)
    set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_test(NAME ${name} COMMAND test_${name})
    set_tests_properties(${name} PROPERTIES LABELS "${ARGN}")
endfunction()

# Tests labelled `isa` run kernels, so CI repeats them on each emulated CPU.
nibfold_test(tensor)
nibfold_test(quantize)
nibfold_test(fold)
nibfold_test(golden_layout golden)
nibfold_test(weights)
nibfold_test(kernels isa)
nibfold_test(faults isa)
nibfold_test(matmul isa)
nibfold_test(same_bits isa)
nibfold_test(graph)
nibfold_test(passes)
nibfold_test(random_graphs)
nibfold_test(golden_graph golden)
nibfold_test(threads)
nibfold_test(large slow)
if(NOT APPLE)
    nibfold_test(memory)
    target_link_options(test_memory PRIVATE
        LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=posix_memalign)
endif()
if(WITH_IO)
    nibfold_test(safetensors)
endif()

foreach(example quickstart optimize)
    nibfold_executable(${example} ${PROJECT_SOURCE_DIR}/examples/${example}.c)
    add_test(NAME ${example} COMMAND ${example})
endforeach()

if(WITH_BENCH)
    add_test(NAME bench COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/bench.sh $<TARGET_FILE:nibfold-bench>)
endif()
if(NIBFOLD_INSTALL AND WITH_IO AND NOT CMAKE_CROSSCOMPILING)
    add_test(NAME package COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/check ${PROJECT_BINARY_DIR})
    set_tests_properties(package PROPERTIES LABELS slow)
endif()
