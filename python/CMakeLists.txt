# The extension module. The stable ABI lets one wheel serve every Python from 3.11.
if(WIN32) # only there does a module link a library, and finding the stable one takes CMake 3.26
    set(module SABIModule)
    set(suffix .pyd)
else()
    set(module Module)
    set(suffix .abi3.so)
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.${module})

file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(nibfold_python MODULE ${sources})
nibfold_configure(nibfold_python)
set_target_properties(nibfold_python PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX ${suffix})
target_compile_definitions(nibfold_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(nibfold_python PRIVATE nibfold_pools Python::${module})
# It exports only its entry point, so it cannot be mixed up with another nibfold in the process.
if(APPLE)
    target_link_options(nibfold_python PRIVATE LINKER:-exported_symbol,_PyInit__native)
elseif(WIN32)
    target_link_options(nibfold_python PRIVATE -static) # Python would not find the compiler's DLLs
else()
    target_link_options(nibfold_python PRIVATE LINKER:--exclude-libs,ALL)
endif()
if(SKBUILD)
    install(TARGETS nibfold_python DESTINATION nibfold)
endif()
