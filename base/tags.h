/* Size-tagged structs, which may be older or newer than ours. */
#ifndef NBF_TAGS_H
#define NBF_TAGS_H

#include <nibfold/nibfold.h>

#include "base/errors.h"

/* Each struct's size in the first release that had it, which is the least that a caller may pass.
 * New fields go after that size, never in its tail padding, and default to zero. */
// clang-format off
#define NBF_FIRST_SIZE(tagged) _Generic(*(tagged), \
    nbf_tensor: 296, \
    nbf_quantize_options: 88, \
    nbf_shape_op: 88, \
    nbf_weights_options: 16, \
    nbf_weights_info: 80, \
    nbf_matmul_args: 128, \
    nbf_matmul_plan: 104, \
    nbf_layer: 48, \
    nbf_routing: 64, \
    nbf_foreign: 144, \
    nbf_opaque: 120, \
    nbf_finding: 32, \
    nbf_node: 208, \
    nbf_executor_options: 48, \
    nbf_model_options: 16, \
    nbf_model_entry: 168, \
    nbf_raw: 120)
// clang-format on

NBF_INLINE size_t nbf_size_tag(const void *tagged) { return *(const size_t *)tagged; }

static inline nbf_status nbf_check_tag(const void *tagged, size_t least, const char *name,
                                       nbf_error *error) {
    NBF_TRY(nbf_require(tagged, name, error));
    const size_t size = nbf_size_tag(tagged);
    if (size >= least && size <= least + 4096) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID, "%s has size %zu, not %zu: initialize it with NBF_INIT",
                    name, size, least);
}

/* Reads a caller's struct into ours, which has `size` bytes. Fields that the caller lacks are
 * zero; fields that we lack must be. */
static inline nbf_status nbf_read_tagged(void *ours, size_t size, const void *theirs, size_t least,
                                         const char *name, nbf_error *error) {
    NBF_TRY(nbf_check_tag(theirs, least, name, error));
    const size_t their_size = nbf_size_tag(theirs);
    for (size_t i = size; i < their_size; i++)
        if (((const uint8_t *)theirs)[i])
            return NBF_FAIL(error, NBF_UNSUPPORTED,
                            "%s sets a field at byte %zu, which needs a newer nibfold", name, i);
    if (their_size < size) memset(ours, 0, size);
    memcpy(ours, theirs, their_size < size ? their_size : size);
    memcpy(ours, &size, sizeof size);
    return NBF_OK;
}

/* Fills a caller's struct that has passed nbf_check_tag, and keeps its tag. */
static inline void nbf_write_tagged(void *theirs, const void *ours, size_t size) {
    const size_t their_size = nbf_size_tag(theirs);
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, their_size < size ? their_size : size);
    memcpy(theirs, &their_size, sizeof their_size);
}

#define NBF_READ_TAGGED(ours, theirs, name, error) \
    nbf_read_tagged(ours, sizeof *(ours), theirs, NBF_FIRST_SIZE(ours), name, error)
#define NBF_CHECK_TAG(theirs, name, error) \
    nbf_check_tag(theirs, NBF_FIRST_SIZE(theirs), name, error)
#define NBF_WRITE_TAGGED(theirs, ours) nbf_write_tagged(theirs, ours, sizeof *(ours))

#endif
