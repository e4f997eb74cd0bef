/* Checks, and structs that fault if the library reads or writes past their end. */
#ifndef NBF_RELEASED_SUPPORT_H
#define NBF_RELEASED_SUPPORT_H

#include <nibfold/nibfold.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Pass this to the call that OK receives. */
extern nbf_error *error;

/* Names the case in hand, for failure messages. */
extern const char *subject;

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) ((call) == NBF_OK ? (void)0 : fail(__FILE__, __LINE__, error->message))
#define CHECK_DIGEST(actual, expected) check_digest(__FILE__, __LINE__, actual, expected)

_Noreturn void fail(const char *file, int line, const char *what);
void check_digest(const char *file, int line, uint32_t actual, uint32_t expected);

/* Zeroed bytes that end where an unreadable page begins. They last as long as the program. */
void *guarded(size_t bytes);

/* A guarded copy of size-tagged structs. check_tags() ensures that the first still has its tag. */
void *place(const void *tagged, size_t bytes);
void check_tags(void);

#define NEW(type) ((type *)place(&(type)NBF_INIT(type), sizeof(type)))
#define NEW_WITH(type, ...) \
    ((type *)place(&(type){.size = sizeof(type), __VA_ARGS__}, sizeof(type)))

/* Guarded, and the same on every call. */
uint8_t *noise(size_t bytes);

/* 32-bit FNV-1a. Start from 0. */
uint32_t digest(uint32_t so_far, const void *data, size_t bytes);

/* Of the description and of every buffer. */
uint32_t tensor_digest(const nbf_tensor *t);

/* Gives `args` a y and a workspace, and returns the plan. */
const nbf_matmul_plan *add_buffers(const nbf_weights *w, nbf_matmul_args *args);

#endif
