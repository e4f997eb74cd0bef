#include "base/cpu.h"

#include "base/sizes.h"

#include <stdatomic.h>

#ifdef __APPLE__
#include <sys/sysctl.h>

static unsigned feature(const char *name, unsigned bits) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value ? bits : 0;
}
#endif

#if defined(__x86_64__)
#include <cpuid.h>

static bool all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static unsigned detect(void) {
    const unsigned fma = 1u << 12, xsave = 1u << 27, avx = 1u << 28, f16c = 1u << 29;
    const unsigned avx2 = 1u << 5, avx512 = 1u << 16 | 1u << 17 | 1u << 30 | 1u << 31;
    const unsigned avx512_vnni = 1u << 11, avx_vnni = 1u << 4, avx512_bf16 = 1u << 5;
    const unsigned ymm_saved = 0x06, zmm_saved = 0xe6;
    unsigned a = 0, b = 0, c = 0, d = 0, saved = 0;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !all(c, fma | xsave | avx | f16c)) return 0;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
#ifdef __APPLE__ /* it starts to save a thread's AVX-512 registers when they are first used */
    saved |= feature("hw.optional.avx512f", zmm_saved);
#endif
    if (!all(saved, ymm_saved) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !all(b, avx2))
        return 0;
    unsigned features = NBF_CPU_AVX2;
    if (all(saved, zmm_saved) && all(b, avx512))
        features |= NBF_CPU_WIDE_FLOATS | (all(c, avx512_vnni) ? NBF_CPU_AVX512 : 0u);
    if (a < 1 || !__get_cpuid_count(7, 1, &a, &b, &c, &d)) return features;
    return features | (all(a, avx_vnni) ? NBF_CPU_AVX_VNNI : 0u) |
           (all(a, avx512_bf16) ? NBF_CPU_BF16 : 0u);
}

#elif defined(__aarch64__) && defined(__APPLE__)
static unsigned detect(void) {
    return NBF_CPU_NEON | feature("hw.optional.arm.FEAT_DotProd", NBF_CPU_DOTPROD) |
           feature("hw.optional.arm.FEAT_I8MM", NBF_CPU_I8MM) |
           feature("hw.optional.arm.FEAT_BF16", NBF_CPU_BF16);
}

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

static unsigned detect(void) {
    const unsigned long dotprod = 1ul << 20, i8mm = 1ul << 13, bf16 = 1ul << 14;
    return NBF_CPU_NEON | (getauxval(AT_HWCAP) & dotprod ? NBF_CPU_DOTPROD : 0u) |
           (getauxval(AT_HWCAP2) & i8mm ? NBF_CPU_I8MM : 0u) |
           (getauxval(AT_HWCAP2) & bf16 ? NBF_CPU_BF16 : 0u);
}

#elif defined(__aarch64__) && defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

/* Older headers lack these numbers, and older systems deny them. */
static unsigned detect(void) {
    const DWORD dotprod = 43, i8mm = 66;
    return NBF_CPU_NEON | (IsProcessorFeaturePresent(dotprod) ? NBF_CPU_DOTPROD : 0u) |
           (IsProcessorFeaturePresent(i8mm) ? NBF_CPU_I8MM : 0u);
}

#elif defined(__aarch64__)
static unsigned detect(void) { return NBF_CPU_NEON; }

#else
static unsigned detect(void) { return 0; }
#endif

unsigned nbf_cpu_features(void) {
    const unsigned known = 1u << 31;
    static atomic_uint cache;
    unsigned features = atomic_load_explicit(&cache, memory_order_relaxed);
    if (!features) {
        features = detect() | known;
        atomic_store_explicit(&cache, features, memory_order_relaxed);
    }
    return features & ~known;
}
