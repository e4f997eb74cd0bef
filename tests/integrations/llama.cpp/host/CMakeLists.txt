# host.c on ggml's shared libraries, and with the same objects linked in.
cmake_minimum_required(VERSION 3.21)
project(host C CXX)

set(LLAMA_CPP "" CACHE PATH "llama.cpp's source folder")
set(BUILD_SHARED_LIBS ON)
foreach(option NATIVE OPENMP CCACHE LLAMAFILE CPU_REPACK)
    set(GGML_${option} OFF CACHE BOOL "")
endforeach()
add_subdirectory(${LLAMA_CPP}/ggml ggml EXCLUDE_FROM_ALL)
set_target_properties(ggml ggml-base ggml-cpu PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(host host.c)
target_link_libraries(host ggml m)

if(NOT WIN32)
    find_package(Threads REQUIRED)
    add_executable(static-host host.c $<TARGET_OBJECTS:ggml> $<TARGET_OBJECTS:ggml-base>
                   $<TARGET_OBJECTS:ggml-cpu>)
    target_include_directories(static-host SYSTEM PRIVATE ${LLAMA_CPP}/ggml/include)
    target_link_libraries(static-host Threads::Threads ${CMAKE_DL_LIBS} m)
    set_target_properties(static-host PROPERTIES LINKER_LANGUAGE CXX)
endif()
