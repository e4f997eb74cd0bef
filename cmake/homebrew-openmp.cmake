# Apple's compiler has no OpenMP runtime, and Homebrew keeps its own out of the search path.
if(APPLE AND NOT CMAKE_CROSSCOMPILING AND NOT OpenMP_ROOT)
    find_program(NIBFOLD_BREW brew)
    if(NIBFOLD_BREW)
        execute_process(COMMAND ${NIBFOLD_BREW} --prefix libomp OUTPUT_VARIABLE OpenMP_ROOT
                        OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    endif()
endif()
