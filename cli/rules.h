/* What the flags of `pack` make of each dense tensor. */
#ifndef NBF_CLI_RULES_H
#define NBF_CLI_RULES_H

#include "cli/commands.h"

/* From "PATTERN=BITS" or "PATTERN=keep", which it cuts in two. */
name_rule parse_set(char *text);

/* Ends the program if a rule has no effect: its pattern is probably mistyped. */
void check_rules(const request *r);

/* The entry, as a linear layer if a rule declares it one. */
nbf_model_entry declared_entry(const request *r, size_t index);

/* The width that a declared entry is to be quantized to; 0 if it is to stay as it is. */
int bits_for(const request *r, const nbf_model_entry *e);

/* How many of its weights share a scale; 0 for whole rows. */
int64_t block_for(const request *r, const nbf_model_entry *e);

#endif
