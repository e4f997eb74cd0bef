# A program written for a release must go on working: as it was compiled then, and compiled again.
# Each release's folder has its public headers, which never change, and a program that uses them.

# released_program(name headers sources...) compiles the sources against `headers` alone, and runs
# them with today's static and shared libraries.
function(released_program name headers)
    add_library(${name} OBJECT ${ARGN})
    nibfold_configure(${name})
    set_target_properties(${name} PROPERTIES INCLUDE_DIRECTORIES "${headers};${PROJECT_SOURCE_DIR}")
    target_compile_definitions(${name} PRIVATE WITH_IO=$<BOOL:${WITH_IO}>)
    foreach(kind static shared)
        add_executable(${name}_${kind} $<TARGET_OBJECTS:${name}>)
        target_link_libraries(${name}_${kind} PRIVATE
            $<$<BOOL:${WITH_IO}>:nibfold_io_${kind}> nibfold_${kind} m)
        if(NOT WIN32) # where a program finds its DLLs by lying beside them
            set_target_properties(${name}_${kind} PROPERTIES
                RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
        endif()
        add_test(NAME ${name}_${kind} COMMAND ${name}_${kind})
        set_tests_properties(${name}_${kind} PROPERTIES LABELS released)
    endforeach()
endfunction()

set(sources 1.0/foreign.c 1.0/gguf.c 1.0/graphs.c 1.0/main.c 1.0/support.c 1.0/tensors.c)
if(WITH_IO)
    list(APPEND sources 1.0/files.c)
endif()
released_program(released_1_0 ${CMAKE_CURRENT_SOURCE_DIR}/1.0/include ${sources})
released_program(recompiled_1_0 ${PROJECT_SOURCE_DIR}/include ${sources})
