# Installs the headers, the CMake package and the pkg-config files.

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/nibfold)
install(DIRECTORY include/nibfold TYPE INCLUDE)
configure_file(cmake/nibfold-config.cmake.in nibfold-config.cmake @ONLY)
write_basic_package_version_file(nibfold-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/nibfold-config.cmake
              ${PROJECT_BINARY_DIR}/nibfold-config-version.cmake cmake/homebrew-openmp.cmake
        DESTINATION ${package_dir})

# Paths are relative to the .pc file, so that an installed tree can move.
file(RELATIVE_PATH pc_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})

function(nibfold_install_library name pc_requires pc_requires_private pc_private)
    install(EXPORT ${name} NAMESPACE nibfold:: FILE ${name}-targets.cmake DESTINATION ${package_dir})
    configure_file(cmake/nibfold.pc.in ${name}.pc @ONLY)
    install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

set(private_libraries -lm)
if(WITH_OPENMP)
    list(GET OpenMP_C_LIBRARIES 0 runtime)
    list(GET OpenMP_C_LIB_NAMES 0 runtime_name)
    get_filename_component(runtime_dir ${runtime} DIRECTORY)
    string(APPEND private_libraries " -L${runtime_dir} -l${runtime_name}")
endif()
nibfold_install_library(nibfold "" "" "${private_libraries}")
if(WITH_IO)
    nibfold_install_library(nibfold_io nibfold jansson "")
endif()
