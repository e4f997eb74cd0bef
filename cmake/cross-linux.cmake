# Builds for another architecture with Debian's cross compiler: -DARCH=aarch64 or -DARCH=x86_64.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ARCH)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR ${ARCH})
set(CMAKE_C_COMPILER ${ARCH}-linux-gnu-gcc)
set(CMAKE_LIBRARY_ARCHITECTURE ${ARCH}-linux-gnu)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-${ARCH})
