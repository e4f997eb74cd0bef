/* What each element type is. The table is visible so that a constant type gives constants. */
#ifndef NBF_TYPES_H
#define NBF_TYPES_H

#include "base/tags.h"

typedef enum nbf_family {
    NBF_FLOAT = 1, /* values that a matmul takes and gives */
    NBF_SIGNED,
    NBF_UNSIGNED,
    NBF_MINIFLOAT
} nbf_family;

typedef struct nbf_traits {
    const char *name;
    int bits;
    nbf_family family;
    nbf_type wide;      /* the narrowest wide type that holds every value */
    const float *table; /* the value of each code, for a minifloat that has few */
} nbf_traits;

static const float nbf_e2m1_values[] = {0,     0.5f,  1,  1.5f,  2,  3,  4,  6,
                                        -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};

static const nbf_traits nbf_types[] = {
    [NBF_F32] = {"f32", 32, NBF_FLOAT, NBF_F32, NULL},
    [NBF_F16] = {"f16", 16, NBF_FLOAT, NBF_F16, NULL},
    [NBF_BF16] = {"bf16", 16, NBF_FLOAT, NBF_BF16, NULL},
    [NBF_I1] = {"i1", 1, NBF_SIGNED, NBF_I4, NULL},
    [NBF_U1] = {"u1", 1, NBF_UNSIGNED, NBF_U4, NULL},
    [NBF_I2] = {"i2", 2, NBF_SIGNED, NBF_I4, NULL},
    [NBF_U2] = {"u2", 2, NBF_UNSIGNED, NBF_U4, NULL},
    [NBF_I3] = {"i3", 3, NBF_SIGNED, NBF_I4, NULL},
    [NBF_U3] = {"u3", 3, NBF_UNSIGNED, NBF_U4, NULL},
    [NBF_I4] = {"i4", 4, NBF_SIGNED, NBF_I4, NULL},
    [NBF_U4] = {"u4", 4, NBF_UNSIGNED, NBF_U4, NULL},
    [NBF_I5] = {"i5", 5, NBF_SIGNED, NBF_I8, NULL},
    [NBF_U5] = {"u5", 5, NBF_UNSIGNED, NBF_U8, NULL},
    [NBF_I6] = {"i6", 6, NBF_SIGNED, NBF_I8, NULL},
    [NBF_U6] = {"u6", 6, NBF_UNSIGNED, NBF_U8, NULL},
    [NBF_I7] = {"i7", 7, NBF_SIGNED, NBF_I8, NULL},
    [NBF_U7] = {"u7", 7, NBF_UNSIGNED, NBF_U8, NULL},
    [NBF_I8] = {"i8", 8, NBF_SIGNED, NBF_I8, NULL},
    [NBF_U8] = {"u8", 8, NBF_UNSIGNED, NBF_U8, NULL},
    [NBF_F4_E2M1] = {"e2m1", 4, NBF_MINIFLOAT, NBF_BF16, nbf_e2m1_values},
    [NBF_F8_E4M3] = {"e4m3", 8, NBF_MINIFLOAT, NBF_BF16, NULL},
    [NBF_F8_E5M2] = {"e5m2", 8, NBF_MINIFLOAT, NBF_BF16, NULL},
    [NBF_F8_E8M0] = {"e8m0", 8, NBF_MINIFLOAT, NBF_BF16, NULL},
    [NBF_GGUF_E8M0] = {"gguf-e8m0", 8, NBF_MINIFLOAT, NBF_BF16, NULL},
    [NBF_GGUF_E4M3] = {"gguf-e4m3", 8, NBF_MINIFLOAT, NBF_BF16, NULL},
};

/* All zero if `type` is not a type. */
NBF_INLINE const nbf_traits *nbf_traits_of(nbf_type type) {
    return &nbf_types[(size_t)type < NBF_COUNT(nbf_types) ? type : NBF_TYPE_DEFAULT];
}

NBF_INLINE int nbf_bits(nbf_type type) { return nbf_traits_of(type)->bits; }

NBF_INLINE nbf_type nbf_wide_type(nbf_type type) { return nbf_traits_of(type)->wide; }

NBF_INLINE bool nbf_is_float(nbf_type type) { return nbf_traits_of(type)->family == NBF_FLOAT; }
NBF_INLINE bool nbf_is_signed(nbf_type type) { return nbf_traits_of(type)->family == NBF_SIGNED; }
NBF_INLINE bool nbf_is_unsigned(nbf_type type) {
    return nbf_traits_of(type)->family == NBF_UNSIGNED;
}
NBF_INLINE bool nbf_is_integer(nbf_type type) {
    return nbf_is_signed(type) || nbf_is_unsigned(type);
}

/* For types of at most 8 bits. */
NBF_INLINE int nbf_code_count(nbf_type type) { return 1 << nbf_min(nbf_bits(type), 8); }

/* The middle of an integer type's range: subtracting it gives the signed type's range. */
NBF_INLINE int nbf_midpoint(nbf_type type) {
    return nbf_is_unsigned(type) ? nbf_code_count(type) / 2 : 0;
}

/* The value of an integer type's raw bits. */
NBF_INLINE int nbf_integer_of(nbf_type type, uint32_t raw) {
    const int sign = nbf_is_signed(type) ? nbf_code_count(type) / 2 : 0;
    return ((int)raw ^ sign) - sign;
}

/* 0 if there is no such type. */
NBF_INLINE nbf_type nbf_integer_type(nbf_family family, int bits) {
    for (size_t type = 0; type < NBF_COUNT(nbf_types); type++)
        if (nbf_types[type].family == family && nbf_types[type].bits == bits) return (nbf_type)type;
    return NBF_TYPE_DEFAULT;
}

NBF_INLINE size_t nbf_stream_bytes(nbf_type type, int64_t count) {
    return (size_t)(count * nbf_bits(type) + 7) / 8;
}

#endif
