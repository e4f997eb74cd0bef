# The contenders' modules: a project of its own, so that no peer touches the library's build.
cmake_minimum_required(VERSION 3.21)
project(compare C)

set(root ${CMAKE_CURRENT_SOURCE_DIR}/../..)
set(GGML_PREFIX "" CACHE PATH "A folder with ggml's include/ and lib/")
include(${root}/cmake/homebrew-openmp.cmake)
find_package(OpenMP REQUIRED)

function(add_contender name)
    add_library(contender_${name} MODULE ${name}.c ${ARGN})
    set_target_properties(contender_${name} PROPERTIES PREFIX "" SUFFIX .so C_VISIBILITY_PRESET hidden)
    target_include_directories(contender_${name} PRIVATE ${root} ${root}/include)
    target_compile_options(contender_${name} PRIVATE -O3 -Wall -Wextra)
endfunction()

add_contender(nibfold multipliers.c ${root}/base/memory.c ${root}/bench/read_limit.c
              ${root}/bench/util.c ${root}/console/console.c)
target_link_libraries(contender_nibfold ${CMAKE_DL_LIBS} OpenMP::OpenMP_C m)

find_path(ggml_include ggml-cpu.h PATHS ${GGML_PREFIX}/include NO_DEFAULT_PATH NO_CACHE)
foreach(part base cpu)
    find_library(ggml_${part} ggml-${part} PATHS ${GGML_PREFIX}/lib ${GGML_PREFIX}/lib64 NO_DEFAULT_PATH NO_CACHE)
endforeach()
if(ggml_include AND ggml_base AND ggml_cpu)
    add_contender(ggml)
    target_include_directories(contender_ggml SYSTEM PRIVATE ${ggml_include})
    target_link_libraries(contender_ggml ${ggml_cpu} ${ggml_base})
else()
    message(WARNING "${GGML_PREFIX} has no ggml-cpu.h, libggml-base and libggml-cpu")
endif()
