# The back end and its launcher. Neither needs anything of ggml's to be built.
find_package(Threads REQUIRED)
set(system $<IF:$<BOOL:${WIN32}>,windows,posix>)

# It runs on ggml's threads. Its own threads.c, which has no OpenMP, comes before the library's.
file(GLOB sources CONFIGURE_DEPENDS *.c ggml/*.c)
add_library(ggml-nibfold SHARED ${sources} system/${system}.c ${PROJECT_SOURCE_DIR}/runtime/threads.c)
nibfold_configure(ggml-nibfold)
add_dependencies(ggml-nibfold nibfold_pools)
target_link_libraries(ggml-nibfold PRIVATE $<TARGET_FILE:nibfold_pools> $<TARGET_FILE:nibfold_static>
                      Threads::Threads ${CMAKE_DL_LIBS} m)

file(GLOB sources CONFIGURE_DEPENDS launcher/*.c)
list(FILTER sources EXCLUDE REGEX "/(posix|windows).c$")
add_executable(nibfold-llama ${sources} launcher/${system}.c)
nibfold_configure(nibfold-llama)
add_dependencies(nibfold-llama ggml-nibfold)

# It exports only its entry points.
if(WIN32)
    file(CONFIGURE OUTPUT exports.def CONTENT "EXPORTS\nggml_backend_init\n")
    target_sources(ggml-nibfold PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/exports.def)
    target_link_options(ggml-nibfold PRIVATE -static) # the host would not find the compiler's DLLs
    target_link_options(nibfold-llama PRIVATE -static)
elseif(APPLE)
    set_target_properties(ggml-nibfold PROPERTIES SUFFIX .so)
    target_link_options(ggml-nibfold PRIVATE LINKER:-exported_symbol,_ggml_backend_init)
else()
    target_link_options(ggml-nibfold PRIVATE LINKER:--exclude-libs,ALL)
endif()

# The library has a folder to itself, since the launcher may put that on a program's search path.
# A wheel's data goes to the folder above its scripts.
if(SKBUILD)
    set(relative ../lib/nibfold)
    install(TARGETS nibfold-llama DESTINATION ${SKBUILD_SCRIPTS_DIR})
    install(FILES $<TARGET_FILE:ggml-nibfold> DESTINATION ${SKBUILD_DATA_DIR}/lib/nibfold)
else()
    file(RELATIVE_PATH relative ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/nibfold)
    if(NIBFOLD_INSTALL)
        install(TARGETS nibfold-llama)
        install(FILES $<TARGET_FILE:ggml-nibfold> DESTINATION ${CMAKE_INSTALL_LIBDIR}/nibfold)
    endif()
endif()
target_compile_definitions(nibfold-llama PRIVATE LIBRARY="$<TARGET_FILE_NAME:ggml-nibfold>"
                           INSTALLED_IN="${relative}")
