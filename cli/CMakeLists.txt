nibfold_executable(nibfold_cli dequantize.c inspect.c inspect_json.c rows.c main.c output.c
    pack.c pattern.c rules.c summary.c verify.c)
set_target_properties(nibfold_cli PROPERTIES OUTPUT_NAME nibfold)
target_link_libraries(nibfold_cli PRIVATE nibfold_console nibfold_io_static nibfold_jansson)
if(NIBFOLD_INSTALL)
    install(TARGETS nibfold_cli)
endif()
