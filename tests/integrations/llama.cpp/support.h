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

extern ggml_backend_dev_t device;

/* The last error that ggml logged. */
extern char last_error[512];

int load_device(void **state);

context *new_context(void);

/* Puts the context's tensors in the device's buffer, or if it is NULL the CPU's, as weights. */
ggml_backend_buffer_t allocate_weights(context *ctx, ggml_backend_dev_t owner);

/* For free(): what a tensor of that type and shape holds when made of seeded noise. */
uint8_t *made_up(const tensor *t, unsigned seed);

void fill(tensor *t, unsigned seed);

/* Of this process, by the name of a line of /proc/self/status. */
size_t bytes_of(const char *name);

#endif
