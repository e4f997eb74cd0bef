/* What the code needs from the compiler and the platform. */
#ifndef NBF_COMPILER_H
#define NBF_COMPILER_H

#include <stdint.h>

#if !defined(__GNUC__) && !defined(__clang__)
#error "nibfold needs GCC or Clang, for their vector types"
#endif
#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || SIZE_MAX < UINT64_MAX
#error "nibfold needs a 64-bit, little-endian target"
#endif
#ifdef __FAST_MATH__
#error "nibfold's results are defined bit for bit: build it without -ffast-math"
#endif

/* The loops pass such functions by pointer, which GCC follows only when it optimizes. */
#ifdef __OPTIMIZE__
#define NBF_INLINE static inline __attribute__((always_inline, unused))
#else
#define NBF_INLINE static inline __attribute__((unused))
#endif
#define NBF_MAYBE_UNUSED __attribute__((unused))
#define NBF_NOINLINE __attribute__((noinline))

/* To MinGW's GCC, plain `printf` means an old Microsoft one that lacks %zu. */
#ifdef __clang__
#define NBF_PRINTF(string, first) __attribute__((format(printf, string, first)))
#else
#define NBF_PRINTF(string, first) __attribute__((format(gnu_printf, string, first)))
#endif

/* Tells AddressSanitizer that some bytes of an allocation are not to be touched. */
#if defined(__SANITIZE_ADDRESS__) || (defined(__clang__) && __has_include(<sanitizer/asan_interface.h>))
#include <sanitizer/asan_interface.h>
#define NBF_FORBID(memory, bytes) ASAN_POISON_MEMORY_REGION(memory, bytes)
#else
#define NBF_FORBID(memory, bytes) (void)0
#endif

/* For loops over arrays of vectors, which otherwise stay on the stack. */
#ifdef __clang__
#define NBF_UNROLL _Pragma("clang loop unroll(full)")
#define NBF_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define NBF_UNROLL _Pragma("GCC unroll 16")
#define NBF_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (__typeof__(a)){__VA_ARGS__})
#endif

#define NBF_UNROLL_TWICE _Pragma("GCC unroll 2")

/* Makes a vector exist in a register here. GCC otherwise loads it again for each use, or puts off a
 * chain of sums until it has made, and spilled, all their terms. */
#ifdef __x86_64__
#define NBF_IN_REGISTER(vector) __asm__("" : "+v"(vector))
#else
#define NBF_IN_REGISTER(vector) (void)(vector)
#endif

/* Hides where a pointer came from. GCC would keep on the stack what it has just read through it, or
 * the offsets that lead to it. */
NBF_INLINE void *nbf_afresh(const void *memory) {
    __asm__ volatile("" : "+r"(memory));
    return (void *)memory;
}

/* On x86 a prefetch stops at the second level of cache, since the first has few misses in flight:
 * on Zen 4, that streams a fifth faster. Prefetching again, nearer, takes a line the rest of the
 * way. The address may lie past the buffer: a prefetch reads nothing. */
#ifdef __x86_64__
enum { NBF_PREFETCH_LEVEL = 2 };
#else
enum { NBF_PREFETCH_LEVEL = 1 };
#endif

NBF_INLINE const void *nbf_address_past(const void *base, int64_t distance) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic may not leave the buffer
    return (const void *)((uintptr_t)base + (uintptr_t)distance);
}

NBF_INLINE void nbf_prefetch(const void *base, int64_t distance) {
    __builtin_prefetch(nbf_address_past(base, distance), 0, 4 - NBF_PREFETCH_LEVEL);
}

NBF_INLINE void nbf_prefetch_again(const void *base, int64_t distance) {
    if (NBF_PREFETCH_LEVEL > 1) __builtin_prefetch(nbf_address_past(base, distance));
}

/* For a loop that waits: leaves the core to its other thread. */
NBF_INLINE void nbf_pause(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Hosts run with flush-to-zero, traps or other rounding modes. Every float computation is
 * bracketed by these two, which select the IEEE defaults and put the host's mode back. The work
 * between them must be a call that is not inlined, or go through memory. */
#if defined(__x86_64__)
typedef uint32_t nbf_float_mode;
enum { NBF_MXCSR_DEFAULT = 0x1f80, NBF_MXCSR_FLAGS = 0x3f };

NBF_INLINE nbf_float_mode nbf_float_mode_enter(void) {
    const uint32_t ieee = NBF_MXCSR_DEFAULT;
    uint32_t host = 0;
    __asm__ volatile("stmxcsr %0" : "=m"(host) : : "memory");
    if ((host & ~(uint32_t)NBF_MXCSR_FLAGS) != ieee)
        __asm__ volatile("ldmxcsr %0" : : "m"(ieee) : "memory");
    return host;
}

NBF_INLINE void nbf_float_mode_leave(nbf_float_mode host) {
    if ((host & ~(uint32_t)NBF_MXCSR_FLAGS) != NBF_MXCSR_DEFAULT)
        __asm__ volatile("ldmxcsr %0" : : "m"(host) : "memory");
}
#elif defined(__aarch64__)
typedef uint64_t nbf_float_mode;

NBF_INLINE nbf_float_mode nbf_float_mode_enter(void) {
    uint64_t host = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(host) : : "memory");
    if (host != 0) __asm__ volatile("msr fpcr, xzr" : : : "memory");
    return host;
}

NBF_INLINE void nbf_float_mode_leave(nbf_float_mode host) {
    if (host != 0) __asm__ volatile("msr fpcr, %0" : : "r"(host) : "memory");
}
#else
#include <fenv.h>
typedef fenv_t nbf_float_mode;

NBF_INLINE nbf_float_mode nbf_float_mode_enter(void) {
    fenv_t host;
    fegetenv(&host);
    fesetenv(FE_DFL_ENV);
    return host;
}

NBF_INLINE void nbf_float_mode_leave(nbf_float_mode host) { fesetenv(&host); }
#endif

#endif
