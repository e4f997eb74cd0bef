# What the tool and the benchmarks share. Like any other user, it sees only the public API.
add_library(nibfold_console STATIC console.c)
nibfold_configure(nibfold_console)
