# Only the header is needed: the runtime hands the plug-in its functions when it loads it.
find_path(NIBFOLD_ONNXRUNTIME_INCLUDE onnxruntime_c_api.h
          HINTS ${ONNXRUNTIME_ROOT} ENV ONNXRUNTIME_ROOT ENV CONDA_PREFIX
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session
                        onnxruntime onnxruntime/core/session)
if(NOT NIBFOLD_ONNXRUNTIME_INCLUDE)
    message(FATAL_ERROR "NIBFOLD_ONNXRUNTIME needs onnxruntime_c_api.h, from 1.24 or later: "
                        "set ONNXRUNTIME_ROOT, or run scripts/onnxruntime-plugin")
endif()
find_path(NIBFOLD_xxhash_INCLUDE xxhash.h REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(nibfold_onnxruntime SHARED ${sources})
nibfold_configure(nibfold_onnxruntime)
target_include_directories(nibfold_onnxruntime SYSTEM PRIVATE ${NIBFOLD_ONNXRUNTIME_INCLUDE}
                           ${NIBFOLD_xxhash_INCLUDE})
target_link_libraries(nibfold_onnxruntime PRIVATE nibfold_pools)
# It exports only its entry points.
if(APPLE)
    target_link_options(nibfold_onnxruntime PRIVATE LINKER:-exported_symbol,_CreateEpFactories
                        LINKER:-exported_symbol,_ReleaseEpFactory)
else()
    target_link_options(nibfold_onnxruntime PRIVATE LINKER:--exclude-libs,ALL)
endif()
if(NIBFOLD_INSTALL)
    install(TARGETS nibfold_onnxruntime)
endif()
