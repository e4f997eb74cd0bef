/* The commands of the nibfold tool. Each returns the exit status. */
#ifndef NBF_CLI_COMMANDS_H
#define NBF_CLI_COMMANDS_H

#include "console/console.h"
#include "console/entries.h"
#include "console/text.h"

enum { EXIT_USAGE = 2, EXIT_INCOMPLETE = 3 };

typedef struct request {
    const nbf_model *model;
    const char *output;
    bool json;
    nbf_type type;
    int64_t block;
    nbf_offset_kind offsets;
} request;

int inspect(const request *r);
int pack(const request *r);
int dequantize(const request *r);

/* The kernel that a readable entry gets for one row of int8 activations, until the next call. If
 * its data turns out to be damaged, this says so and gives "". */
const char *kernel_of(const request *r, size_t index);

/* Frees what kernel_of has learned. False if it met damage. */
bool forget_kernels(void);

static inline nbf_model_entry entry_of(const request *r, size_t index) {
    nbf_model_entry entry = NBF_INIT(nbf_model_entry);
    check(nbf_model_describe(r->model, index, &entry, &failure));
    return entry;
}

static inline int64_t elements_of(const nbf_model_entry *e) {
    int64_t count = 1;
    for (int axis = 0; axis < e->rank; axis++) count *= e->shape[axis];
    return count;
}

/* Whether the user must hear of its problem: it is not merely a table of integers or flags. */
static inline bool is_unread_weight(const nbf_model_entry *e) {
    const char *dot = strrchr(e->name, '.');
    const bool named_so = dot && strcmp(dot, ".weight") == 0;
    const bool codes = strcmp(e->format, "I8") == 0 || strncmp(e->format, "F8_E4M3", 7) == 0 ||
                       strncmp(e->format, "F8_E5M2", 7) == 0;
    return e->problem && (!e->array || is_damaged(e) || (e->rank >= 2 && (named_so || codes)));
}

#endif
