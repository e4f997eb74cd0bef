# Programs that load the back end: a project of its own, which `run` builds for each llama.cpp.
cmake_minimum_required(VERSION 3.21)
project(llama_tests C CXX)

set(LLAMA_CPP "" CACHE PATH "llama.cpp's source folder")
set(BUILD_SHARED_LIBS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_subdirectory(${LLAMA_CPP} llama.cpp EXCLUDE_FROM_ALL)
find_package(Threads REQUIRED)

# Unoptimized, libllama spends its time on headers, so it is compiled in a few large batches, but
# for the files whose static names clash.
file(GLOB_RECURSE batched ${LLAMA_CPP}/src/*.cpp)
set(apart ${batched})
list(FILTER apart INCLUDE REGEX "kv-cache-dsv4|modern-bert")
set_property(SOURCE ${batched} TARGET_DIRECTORY llama PROPERTY SKIP_UNITY_BUILD_INCLUSION OFF)
set_property(SOURCE ${apart} TARGET_DIRECTORY llama PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(llama PROPERTIES UNITY_BUILD_BATCH_SIZE 40)

# llama.cpp's own, without the rest of what its tests and tools need.
add_executable(test-backend-ops ${LLAMA_CPP}/tests/test-backend-ops.cpp)
target_compile_features(test-backend-ops PRIVATE cxx_std_17)
target_link_libraries(test-backend-ops ggml Threads::Threads)

function(add_program name)
    add_executable(${name} ${name}.c ${ARGN})
    set_target_properties(${name} PROPERTIES C_STANDARD 11)
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/../../..)
    target_include_directories(${name} SYSTEM PRIVATE ${LLAMA_CPP}/include ${LLAMA_CPP}/ggml/include
                               ${LLAMA_CPP}/ggml/src)
    target_compile_options(${name} PRIVATE -Wall -Wextra -Wshadow -Werror)
    target_link_libraries(${name} ggml Threads::Threads m)
endfunction()

foreach(test test_buffers test_graphs test_placement)
    add_program(${test} support.c)
    target_link_libraries(${test} cmocka)
endforeach()
target_sources(test_placement PRIVATE ../../../base/cgroup.c)
target_include_directories(test_placement PRIVATE ../../../include)
add_program(drive)
target_link_libraries(drive llama)

add_library(packing_device MODULE packing_device.c)
target_include_directories(packing_device SYSTEM PRIVATE ${LLAMA_CPP}/ggml/src)
target_compile_options(packing_device PRIVATE -Wall -Wextra -Wshadow -Werror)
target_link_libraries(packing_device ggml)
target_link_options(packing_device PRIVATE LINKER:-z,nodelete) # ggml lets go of one that it knows
