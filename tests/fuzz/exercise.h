/* Whatever a parser accepts must then be safe to use. */
#ifndef NBF_FUZZ_EXERCISE_H
#define NBF_FUZZ_EXERCISE_H

#include <nibfold/nibfold.h>

#include "io/model/model.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

/* Aborts unless the status is NBF_OK. */
void must(nbf_status status);

void exercise_tensor(const nbf_tensor *t);
void exercise_weights(const nbf_weights *weights);

/* Reads a model file, and a config.json unless that is empty, from memory, where ASan sees the end.
 */
void exercise_model(const uint8_t *data, size_t bytes, const uint8_t *config, size_t config_bytes);

#endif
