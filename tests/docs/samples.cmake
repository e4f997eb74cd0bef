# Cuts the C samples from the README and docs/ into one header, for test_samples.c. They are static
# functions, so one that the test does not call is a warning.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})
set(code "#include <nibfold/nibfold.h>\n")
foreach(page ${pages})
    file(READ ${page} rest)
    while(rest MATCHES "\n```c\n(.*)")
        set(rest "${CMAKE_MATCH_1}")
        string(FIND "${rest}" "```" end)
        string(SUBSTRING "${rest}" 0 ${end} sample)
        string(APPEND code "\n${sample}")
    endwhile()
endforeach()
file(CONFIGURE OUTPUT samples.h CONTENT "@code@" @ONLY)

nibfold_test(docs/samples)
target_include_directories(test_samples PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
