/* What each of GGUF's types defines, to be read. */
#ifndef NBF_FORMATS_GGUF_DECODER_H
#define NBF_FORMATS_GGUF_DECODER_H

#include <stdint.h>

/* Takes apart block `index` of a tensor. Its codes go to `codes`, a byte each, and its other
 * entries to their places in `parts`. */
typedef void nbf_block_decoder(const uint8_t *restrict block, uint8_t *restrict codes,
                               void *const *parts, int64_t index);

#define NBF_DECODER(name) \
    void name(const uint8_t *restrict block, uint8_t *restrict codes, void *const *parts, \
              int64_t index)

#endif
