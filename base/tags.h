/* Size-tagged structs. The tag shows that a struct was initialized, and with our headers. */
#ifndef NBF_TAGS_H
#define NBF_TAGS_H

#include <nibfold/nibfold.h>

#include "base/errors.h"

static inline nbf_status nbf_check_tag(const void *tagged, size_t size, const char *name,
                                       nbf_error *error) {
    NBF_TRY(nbf_require(tagged, name, error));
    const size_t tag = *(const size_t *)tagged;
    if (tag == size) return NBF_OK;
    return NBF_FAIL(
        error, NBF_INVALID,
        "%s has size %zu, not %zu: initialize it with NBF_INIT, from this release's headers", name,
        tag, size);
}

static inline nbf_status nbf_read_tagged(void *ours, const void *theirs, size_t size,
                                         const char *name, nbf_error *error) {
    NBF_TRY(nbf_check_tag(theirs, size, name, error));
    memcpy(ours, theirs, size);
    return NBF_OK;
}

#define NBF_CHECK_TAG(theirs, name, error) nbf_check_tag(theirs, sizeof *(theirs), name, error)
#define NBF_READ_TAGGED(ours, theirs, name, error) \
    nbf_read_tagged(ours, theirs, sizeof *(ours), name, error)

#endif
