/* What each element type is. The table is visible so that a constant type gives constants. */
#ifndef NBF_TYPES_H
#define NBF_TYPES_H

#include "base/tags.h"

typedef enum nbf_family {
    NBF_FLOAT = 1, /* values that a matmul takes and gives */
    NBF_SIGNED,
    NBF_UNSIGNED,
} nbf_family;

typedef struct nbf_traits {
    const char *name;
    int bits;
    nbf_family family;
} nbf_traits;

static const nbf_traits nbf_types[] = {
    [NBF_F32] = {"f32", 32, NBF_FLOAT},   [NBF_F16] = {"f16", 16, NBF_FLOAT},
    [NBF_BF16] = {"bf16", 16, NBF_FLOAT}, [NBF_I8] = {"i8", 8, NBF_SIGNED},
    [NBF_U8] = {"u8", 8, NBF_UNSIGNED},   [NBF_I4] = {"i4", 4, NBF_SIGNED},
    [NBF_U4] = {"u4", 4, NBF_UNSIGNED},
};

/* All zero if `type` is not a type. */
NBF_INLINE const nbf_traits *nbf_traits_of(nbf_type type) {
    return &nbf_types[(size_t)type < NBF_COUNT(nbf_types) ? type : NBF_TYPE_DEFAULT];
}

NBF_INLINE int nbf_bits(nbf_type type) { return nbf_traits_of(type)->bits; }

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

NBF_INLINE size_t nbf_stream_bytes(nbf_type type, int64_t count) {
    return (size_t)(count * nbf_bits(type) + 7) / 8;
}

#endif
