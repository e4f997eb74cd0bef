# How our targets are compiled, and how objects become a static and a shared library.

include(GNUInstallDirs)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(WIN32 AND NOT MINGW)
    message(FATAL_ERROR "On Windows, nibfold needs MinGW-w64's GCC or Clang, as from MSYS2")
endif()

if(WIN32 AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    set(NIBFOLD_WINDOWS_FLAGS -Wno-float-conversion) # MinGW's own isnan and isfinite set it off
    # GCC does not align the Windows stack for AVX vectors, yet moves them there as if it did.
    if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(AMD|x86_)64$")
        list(APPEND NIBFOLD_WINDOWS_FLAGS -Wa,-muse-unaligned-vector-move)
    endif()
endif()

function(nibfold_configure target)
    set_target_properties(${target} PROPERTIES
        C_STANDARD 11 C_EXTENSIONS OFF CXX_STANDARD 17 C_VISIBILITY_PRESET hidden
        POSITION_INDEPENDENT_CODE ON)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
    target_compile_definitions(${target} PRIVATE _DEFAULT_SOURCE _DARWIN_C_SOURCE)
    # Results are defined bit for bit, so the compiler may not fuse or reorder float operations.
    target_compile_options(${target} PRIVATE
        -fno-fast-math -ffp-contract=off -fno-math-errno
        -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wvla $<$<BOOL:${NIBFOLD_WERROR}>:-Werror>
        $<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes -Wmissing-prototypes> ${NIBFOLD_WINDOWS_FLAGS})
endfunction()

# Makes <name>_objects from the sources, and from those <name>_static and <name>_shared.
# nibfold::<name> is the one that BUILD_SHARED_LIBS asks for.
function(nibfold_library name)
    add_library(${name}_objects OBJECT ${ARGN})
    nibfold_configure(${name}_objects)
    # A parent project that names no build type would otherwise get kernels 30 times slower.
    target_compile_options(${name}_objects PRIVATE $<$<CONFIG:>:-O3>)
    foreach(kind static shared)
        string(TOUPPER ${kind} keyword)
        add_library(${name}_${kind} ${keyword} $<TARGET_OBJECTS:${name}_objects>)
        add_library(nibfold::${name}_${kind} ALIAS ${name}_${kind})
        set_target_properties(${name}_${kind} PROPERTIES
            OUTPUT_NAME ${name} VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
        target_include_directories(${name}_${kind} INTERFACE
            $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
        target_link_libraries(${name}_${kind} PRIVATE m)
        if(NIBFOLD_INSTALL)
            install(TARGETS ${name}_${kind} EXPORT ${name})
        endif()
    endforeach()
    # Our shared libraries find each other wherever they are installed.
    set_target_properties(${name}_shared PROPERTIES INSTALL_RPATH $<IF:$<BOOL:${APPLE}>,@loader_path,$ORIGIN>)
    if(BUILD_SHARED_LIBS)
        add_library(nibfold::${name} ALIAS ${name}_shared)
    else()
        add_library(nibfold::${name} ALIAS ${name}_static)
    endif()
endfunction()

# A DLL's exports are listed from its headers. Marked in the objects, which the static library
# shares, they would be exported from every program that links it.
function(nibfold_export name)
    if(NOT WIN32)
        return()
    endif()
    set(exports "LIBRARY lib${name}.dll" EXPORTS)
    foreach(header ${ARGN})
        file(READ ${header} text)
        string(REGEX MATCHALL "\nNBF_API [^(]*" declarations "${text}")
        list(TRANSFORM declarations REPLACE ".*[ *]" "")
        list(APPEND exports ${declarations})
    endforeach()
    list(JOIN exports "\n" exports)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
    file(CONFIGURE OUTPUT ${name}.def CONTENT "${exports}\n")
    target_sources(${name}_shared PRIVATE ${PROJECT_BINARY_DIR}/${name}.def)
endfunction()

# `installed` is the name that nibfold-config.cmake gives the dependency.
function(nibfold_link_privately name target installed)
    target_link_libraries(${name}_shared PRIVATE ${target})
    target_link_libraries(${name}_static PRIVATE
        $<BUILD_INTERFACE:${target}> $<INSTALL_INTERFACE:${installed}>)
endfunction()

function(nibfold_executable name)
    add_executable(${name} ${ARGN})
    nibfold_configure(${name})
    target_link_libraries(${name} PRIVATE nibfold_static m)
endfunction()
