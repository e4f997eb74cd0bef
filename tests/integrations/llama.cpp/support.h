/* For tests that use the back end as a program on ggml would. GGML_BACKEND_PATH names it. */
#ifndef NBF_TESTS_LLAMA_SUPPORT_H
#define NBF_TESTS_LLAMA_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <ggml-alloc.h>
#include <ggml-backend.h>

#define UNUSED_STATE __attribute__((unused)) test_state state
typedef void **test_state;

typedef struct ggml_tensor tensor;
typedef struct ggml_context context;

extern ggml_backend_buffer_type_t packed_type;

/* The last error that ggml logged. */
extern char last_error[512];

int load_backend(void **state);

/* The CPU's, and then NULL. */
ggml_backend_buffer_type_t *extra_types(void);

/* As llama.cpp asks while it loads: about one weight, and about any matrix of a type. */
bool is_wanted(ggml_backend_buffer_type_t place, tensor *weight, const tensor *op);
bool would_hold(ggml_backend_buffer_type_t place, enum ggml_type type);
static inline bool wants_type(enum ggml_type type) { return would_hold(packed_type, type); }

context *new_context(void);

/* Puts the context's tensors in a buffer of weights. */
ggml_backend_buffer_t allocate_weights(context *ctx, ggml_backend_buffer_type_t type);

/* For free(): what a tensor of that type and shape holds when made of seeded noise. */
uint8_t *made_up(const tensor *t, unsigned seed);

void fill(tensor *t, unsigned seed);

/* Of this process, by the name of a line of /proc/self/status. */
size_t bytes_of(const char *name);

#endif
