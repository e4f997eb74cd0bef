# Only ggml's headers are needed: its functions are found in the program that loads the back end.
set(ggml ${NIBFOLD_LLAMA_CPP}/ggml)
set(interface ${ggml}/src/ggml-backend-impl.h)
if(NOT EXISTS ${interface})
    message(FATAL_ERROR "${NIBFOLD_LLAMA_CPP} is not llama.cpp's source: it has no ggml/src/ggml-backend-impl.h")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${interface} ${ggml}/CMakeLists.txt)

file(STRINGS ${ggml}/CMakeLists.txt lines REGEX "^set\\(GGML_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
list(JOIN numbers . ggml_version)
file(STRINGS ${ggml}/include/ggml.h has_compute_flag REGEX GGML_TENSOR_FLAG_COMPUTE)
file(STRINGS ${interface} optimize_has_params REGEX "struct ggml_backend_graph_optimize_params \\{")
if(NOT ggml_version OR NOT has_compute_flag)
    message(FATAL_ERROR "The llama.cpp in ${NIBFOLD_LLAMA_CPP} is too old for nibfold's back end, "
                        "which is tested from ggml 0.9.11 on")
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(ggml-nibfold MODULE ${sources})
nibfold_configure(ggml-nibfold)
target_include_directories(ggml-nibfold SYSTEM PRIVATE ${ggml}/include ${ggml}/src)
target_compile_definitions(ggml-nibfold PRIVATE BUILT_FOR_GGML="${ggml_version}"
                           $<$<BOOL:${optimize_has_params}>:OPTIMIZE_HAS_PARAMS>)
# A function whose arguments ggml has changed must not get by with a warning.
target_compile_options(ggml-nibfold PRIVATE -Werror=incompatible-pointer-types
                                            -Werror=implicit-function-declaration)
target_link_libraries(ggml-nibfold PRIVATE nibfold_pools)
# It exports only its entry point, and stays loaded, since the CPU's back end may point into it.
if(APPLE)
    target_link_options(ggml-nibfold PRIVATE LINKER:-exported_symbol,_ggml_backend_init
                                             LINKER:-undefined,dynamic_lookup)
else()
    target_link_options(ggml-nibfold PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
endif()
if(NIBFOLD_INSTALL)
    install(TARGETS ggml-nibfold LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
