# The extension modules. The stable ABI lets one wheel serve every Python from 3.11.
if(WIN32) # only there does a module link a library, and finding the stable one takes CMake 3.26
    set(module SABIModule)
    set(suffix .pyd)
else()
    set(module Module)
    set(suffix .abi3.so)
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.${module})

function(nibfold_extension target name library)
    add_library(${target} MODULE ${ARGN})
    nibfold_configure(${target})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} PREFIX "" SUFFIX ${suffix})
    target_compile_definitions(${target} PRIVATE Py_LIMITED_API=0x030B0000)
    target_link_libraries(${target} PRIVATE ${library} Python::${module})
    # It exports only its entry point, so it cannot be mixed up with another nibfold in the process.
    if(APPLE)
        target_link_options(${target} PRIVATE LINKER:-exported_symbol,_PyInit_${name})
    elseif(WIN32)
        target_link_options(${target} PRIVATE -static) # Python would not find the compiler's DLLs
    else()
        target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL)
    endif()
    if(SKBUILD)
        install(TARGETS ${target} DESTINATION nibfold)
    endif()
endfunction()

file(GLOB sources CONFIGURE_DEPENDS native/*.c)
list(FILTER sources EXCLUDE REGEX "/files.c$")
nibfold_extension(nibfold_python _native nibfold_pools ${sources})

# Model files have a module of their own, so that all else works where Jansson is missing.
if(WITH_IO)
    nibfold_extension(nibfold_python_files _files nibfold_io_static native/files.c native/values.c)
    add_dependencies(nibfold_python nibfold_python_files)
endif()
