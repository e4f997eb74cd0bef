/* Finding a model's experts, which are stacks or entries named ...experts.NUMBER.... */
#ifndef NBF_BENCH_EXPERTS_H
#define NBF_BENCH_EXPERTS_H

#include "bench/util.h"

/* Of a stack, or of the entries whose first is `e`; otherwise 0. */
int64_t count_experts(const nbf_model *model, const nbf_model_entry *e);

/* Whether `e` is counted with expert 0's entry. */
bool is_later_expert(const nbf_model *model, const nbf_model_entry *e);

/* The entry that is to `expert` what `e` is to its own, or SIZE_MAX. */
size_t entry_of_expert(const nbf_model *model, const nbf_model_entry *e, int64_t expert);

/* Whether it is an expert's last layer, whose input differs from choice to choice. */
bool follows_experts(const nbf_model_entry *e);

/* The experts that a token chooses. Ends the program if the model does not say. */
int64_t choices_of(const nbf_model *model);

#endif
