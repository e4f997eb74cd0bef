/* The model that is being loaded. Its weights are offered one by one, but its files are open. */
#ifndef NBF_LLAMA_MODEL_H
#define NBF_LLAMA_MODEL_H

#include <stdbool.h>

typedef struct model_facts {
    double share;        /* of the available memory that its files would take */
    bool has_own_output; /* so that its embedding is only looked up */
} model_facts;

/* They are found once for each model. With no file, it takes no memory. */
model_facts loading_model(void);

/* It has been loaded. */
void forget_model(void);

#endif
