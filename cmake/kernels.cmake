# Adds the kernels of the target's instruction sets. Only a kernel's own file gets its flags.

# The loops are unrolled and specialized by hand; -O3 only multiplies them.
set(NIBFOLD_KERNEL_FLAGS -O2 CACHE STRING "Flags for the vector kernels, in every build type")

function(nibfold_add_isa name)
    set(source ${PROJECT_SOURCE_DIR}/kernels/isa/${name}.c)
    target_sources(nibfold_objects PRIVATE ${source})
    # On Zen 3, where a loop happens to lie in its cache line can cost it a tenth of its speed.
    set_source_files_properties(${source} PROPERTIES
        COMPILE_OPTIONS "-falign-functions=64;${NIBFOLD_KERNEL_FLAGS};${ARGN}")
endfunction()

list(LENGTH CMAKE_OSX_ARCHITECTURES architectures)
if(architectures GREATER 1)
    message(FATAL_ERROR "nibfold builds one architecture at a time: join the results with lipo")
endif()

include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" NIBFOLD_X86_64)
check_symbol_exists(__aarch64__ "" NIBFOLD_AARCH64)

if(NIBFOLD_X86_64)
    set(avx2 -mavx2 -mfma -mf16c)
    set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
    nibfold_add_isa(x86/avx2 ${avx2})
    nibfold_add_isa(x86/avx2_gguf ${avx2})
    nibfold_add_isa(x86/avx_vnni ${avx2} -mavxvnni)
    nibfold_add_isa(x86/avx512_vl ${avx512} -mprefer-vector-width=256)
    nibfold_add_isa(x86/avx512 ${avx512} -mavx512bf16)
elseif(NIBFOLD_AARCH64)
    nibfold_add_isa(arm/neon)
    nibfold_add_isa(arm/neon_dotprod -march=armv8.2-a+dotprod)
    nibfold_add_isa(arm/neon_i8mm -march=armv8.2-a+dotprod+i8mm+bf16)
endif()

if(WITH_SIMDE)
    # SIMDe asks for loops to be vectorized that Clang has already unrolled.
    nibfold_add_isa(arm/portable $<$<C_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>)
    target_include_directories(nibfold_objects SYSTEM PRIVATE ${NIBFOLD_SIMDE_INCLUDE})
    target_compile_definitions(nibfold_objects PRIVATE NBF_HAVE_SIMDE)
endif()
