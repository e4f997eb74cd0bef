/* GGUF's blocks, on any CPU that has AVX2. They are apart so that the two compile side by side. */
#define DOT_VECTORS 1

#include "kernels/isa/x86/avx2_dots.h"
#include "kernels/loops/gguf/few_rows.h"
#include "kernels/loops/gguf/pack.h"

const nbf_gguf_kernels nbf_gguf_avx2 = {pack_gguf_panel, gguf_few_rows};
