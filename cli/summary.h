/* What `pack` did with each tensor, and why. */
#ifndef NBF_CLI_SUMMARY_H
#define NBF_CLI_SUMMARY_H

#include "cli/commands.h"
#include "console/relative_error.h"

typedef struct loss_tally {
    size_t tensors;
    squares loss;
    double worst;
    const char *worst_name;
} loss_tally;

typedef struct copy_tally {
    size_t tensors, bytes;
    size_t largest_bytes;
    const char *largest_name;
} copy_tally;

typedef struct summary {
    double weights, bytes;   /* that are packed */
    loss_tally quantized[9]; /* by width */
    size_t imported, mirrored;
    const char *why_mirrored;
    copy_tally copied[NBF_KEEP_UNREAD + 1]; /* by reason */
} summary;

void note_quantized(summary *s, const nbf_model_entry *e, int bits, squares loss);
void note_packed(summary *s, const nbf_model_entry *e, const nbf_weights_info *info, bool imported);
void note_copied(summary *s, const nbf_model_entry *e);

void print_summary(const request *r, const summary *s);

#endif
