# The options, and the packages that they need. A part set to AUTO is built if its packages are
# there; a part set to ON fails without them.

if(PROJECT_IS_TOP_LEVEL)
    set(extras AUTO)
    if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
        set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
    endif()
else()
    set(extras OFF)
endif()

if(PROJECT_IS_TOP_LEVEL AND CMAKE_SYSTEM_NAME MATCHES "^(Linux|Darwin|Windows)$")
    set(llama ON)
endif()

set(NIBFOLD_OPENMP AUTO CACHE STRING "Threads through OpenMP: ON, OFF or AUTO")
set(NIBFOLD_SIMDE AUTO CACHE STRING "Vector kernels for CPUs without AVX2 or NEON (needs SIMDe)")
set(NIBFOLD_IO AUTO CACHE STRING "The library that reads model files (needs Jansson and xxHash)")
set(NIBFOLD_BENCH ${extras} CACHE STRING "nibfold-bench (needs Google Benchmark and NIBFOLD_IO)")
set(NIBFOLD_TESTS ${extras} CACHE STRING "The tests and examples (need cmocka)")
option(NIBFOLD_ONNXRUNTIME "The ONNX Runtime plug-in (needs its C header)" OFF)
option(NIBFOLD_LLAMA "The llama.cpp back end, and nibfold-llama" ${llama})
option(NIBFOLD_PYTHON "The Python extension, which pip builds (see pyproject.toml)" OFF)
option(NIBFOLD_INSTALL "Install rules" ${PROJECT_IS_TOP_LEVEL})
option(NIBFOLD_FUZZ "The fuzzers, which scripts/fuzz builds and runs" OFF)
option(NIBFOLD_WERROR "Treat warnings as errors" OFF)

# Sets WITH_<part> from the option NIBFOLD_<part> and from whether its package was found.
function(nibfold_decide part found package consequence)
    set(WITH_${part} OFF PARENT_SCOPE)
    if(NIBFOLD_${part} AND found)
        set(WITH_${part} ON PARENT_SCOPE)
    elseif(NIBFOLD_${part} STREQUAL AUTO AND (part STREQUAL OPENMP OR (part STREQUAL IO AND PROJECT_IS_TOP_LEVEL)))
        message(WARNING "nibfold: ${package} was not found, so ${consequence}")
    elseif(NIBFOLD_${part} STREQUAL AUTO)
        message(STATUS "nibfold: ${package} was not found, so ${consequence}")
    elseif(NIBFOLD_${part})
        message(FATAL_ERROR "NIBFOLD_${part} is ${NIBFOLD_${part}}, but ${package} was not found")
    endif()
endfunction()

# Defines the imported target nibfold_<name>, if the header and the library are there.
function(nibfold_find name header)
    find_path(NIBFOLD_${name}_INCLUDE ${header})
    find_library(NIBFOLD_${name}_LIBRARY ${name})
    if(NIBFOLD_${name}_INCLUDE AND NIBFOLD_${name}_LIBRARY)
        add_library(nibfold_${name} UNKNOWN IMPORTED GLOBAL)
        set_target_properties(nibfold_${name} PROPERTIES
            IMPORTED_LOCATION ${NIBFOLD_${name}_LIBRARY}
            INTERFACE_INCLUDE_DIRECTORIES ${NIBFOLD_${name}_INCLUDE})
        set(${name}_FOUND ON PARENT_SCOPE)
    endif()
endfunction()

if(NIBFOLD_OPENMP)
    include(${CMAKE_CURRENT_LIST_DIR}/homebrew-openmp.cmake)
    find_package(OpenMP QUIET COMPONENTS C)
endif()
nibfold_decide(OPENMP "${OpenMP_C_FOUND}" "OpenMP (on macOS: brew install libomp)"
               "matmuls run on one thread unless the caller lends a pool")

if(NIBFOLD_SIMDE)
    find_path(NIBFOLD_SIMDE_INCLUDE simde/x86/avx512/dpbusd.h) # new in 0.7.4, which we need
endif()
nibfold_decide(SIMDE "${NIBFOLD_SIMDE_INCLUDE}" SIMDe "CPUs without AVX2 or NEON run scalar code")

if(NIBFOLD_IO)
    nibfold_find(jansson jansson.h)
    find_path(NIBFOLD_xxhash_INCLUDE xxhash.h) # only the header is used
    if(jansson_FOUND AND NIBFOLD_xxhash_INCLUDE)
        set(io_FOUND ON)
    endif()
endif()
nibfold_decide(IO "${io_FOUND}"
               "Jansson or xxHash (apt install libjansson-dev libxxhash-dev, or brew install jansson xxhash)"
               "the nibfold tool is not built, nor is nibfold_io, which reads model files")

if(NIBFOLD_BENCH AND WITH_IO AND NOT WIN32)
    include(CheckLanguage)
    check_language(CXX)
    if(CMAKE_CXX_COMPILER)
        enable_language(CXX)
        find_package(benchmark QUIET)
    endif()
endif()
nibfold_decide(BENCH "${benchmark_FOUND}"
               "Google Benchmark, Jansson, xxHash, a C++ compiler or a POSIX system"
               "nibfold-bench is not built")

if(NIBFOLD_TESTS)
    nibfold_find(cmocka cmocka.h)
endif()
nibfold_decide(TESTS "${cmocka_FOUND}" cmocka "the tests are not built")
