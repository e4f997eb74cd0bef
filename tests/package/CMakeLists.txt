# A project outside the checkout, as a user would write it.
cmake_minimum_required(VERSION 3.21)
project(user C CXX)

if(NIBFOLD_URL)
    include(FetchContent)
    FetchContent_Declare(nibfold GIT_REPOSITORY ${NIBFOLD_URL} GIT_TAG main)
    FetchContent_MakeAvailable(nibfold)
else()
    find_package(nibfold 1.0 REQUIRED COMPONENTS io)
endif()

add_executable(quickstart quickstart.c)
target_link_libraries(quickstart nibfold::nibfold)
add_executable(quickstart_shared quickstart.c)
target_link_libraries(quickstart_shared nibfold::nibfold_shared)

if(TARGET nibfold::nibfold_io)
    add_executable(from_cxx from_cxx.cc)
    target_compile_options(from_cxx PRIVATE -std=c++11 -Wall -Wextra -Wpedantic -Werror)
    target_link_libraries(from_cxx nibfold::nibfold_io)
endif()
