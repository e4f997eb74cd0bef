/* The header of packed weights, as it is stored: version 1 for wide weights, and 2 for compact. */
#ifndef NBF_FORMAT_H
#define NBF_FORMAT_H

#include <nibfold/weights.h>

#include "layout/parts.h"

typedef struct first_header {
    char magic[8];
    uint32_t version;
    uint8_t layout, type, scale_type, offset_type;
    uint8_t offset_kind;
    uint8_t ordered_axis; /* 1 + the axis that is out of order, or 0 */
    uint8_t zero[6];
    int64_t bytes; /* of everything, header included */
    int64_t shape[2], scale_block[2], offset_block[2];
    uint8_t reserved[48];
} first_header;

typedef struct plane_record {
    uint8_t part; /* 1 + its nbf_part */
    uint8_t type;
    uint8_t zero[6];
    int64_t block[2], start, bytes;
} plane_record;

typedef struct second_header {
    char magic[8];
    uint32_t version;
    uint8_t layout, offset_kind, ordered_axis, vector_axis;
    int32_t vector_length;
    uint32_t plane_count;
    int64_t bytes;
    int64_t shape[2];
    int32_t ggml_type; /* of the layout that keeps GGUF's blocks, which has no planes */
    uint8_t reserved[8];
    uint32_t checksum;
    plane_record planes[NBF_PARTS]; /* only plane_count are stored */
} second_header;

enum { DIRECTORY = offsetof(second_header, planes), MOST_HEADER_BYTES = 384 };

_Static_assert(sizeof(first_header) == 128 && DIRECTORY == 64 && sizeof(plane_record) == 40,
               "the headers have no padding");
_Static_assert(sizeof(second_header) <= MOST_HEADER_BYTES, "a full directory fits");

static inline int64_t second_header_bytes(int64_t planes) {
    return nbf_round_up(DIRECTORY + planes * (int64_t)sizeof(plane_record), NBF_ALIGNMENT);
}

static inline int64_t nbf_header_bytes(const nbf_tensor *t) {
    int64_t planes = 0;
    for (nbf_part part = NBF_CODES; part < NBF_PARTS; part++) planes += nbf_part_bytes(t, part) > 0;
    return nbf_is_compact(t) ? second_header_bytes(planes) : (int64_t)sizeof(first_header);
}

#endif
