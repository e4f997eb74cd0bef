/* What every test needs: cmocka, checks on statuses, seeded randomness and scratch memory. */
#ifndef NBF_TESTS_TEST_H
#define NBF_TESTS_TEST_H

#include <nibfold/nibfold.h>

#include "layout/parts.h"

#include <math.h>
#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

/* Pass this to the call that OK or REFUSED receives. */
extern nbf_error error;

#define OK(call) expect_status(call, NBF_OK, "", __FILE__, __LINE__)
#define REFUSED(call, status, words) expect_status(call, status, words, __FILE__, __LINE__)
#define CHECK(condition, ...) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, __VA_ARGS__))

/* Each test starts from the same seed, and its scratch memory ends with it. */
#define TEST(function) cmocka_unit_test_setup_teardown(function, start_test, end_test)
#define UNUSED_STATE __attribute__((unused)) test_state state
typedef void **test_state;

int start_test(void **state);
int end_test(void **state);

void expect_status(nbf_status status, nbf_status expected, const char *words, const char *file,
                   int line);
NBF_PRINTF(3, 4) _Noreturn void fail_at(const char *file, int line, const char *format, ...);

/* Names the case in hand, for failure messages. */
NBF_PRINTF(1, 2) void in_case(const char *format, ...);

void set_seed(uint64_t value);
uint64_t random_bits(void);
int64_t random_below(int64_t limit);
float random_unit(void);                     /* in [-1, 1] */
void shuffle(int32_t *order, int64_t count); /* fills in a random permutation */
#define PICK(array) (array)[random_below((int64_t)NBF_COUNT(array))]

/* Zeroed. */
void *scratch(size_t bytes);

/* A copy that ends where an unreadable page begins. */
void *guarded(const void *bytes, size_t count);

/* A copy at an address that is `shift` past a multiple of 16. */
void *shifted(const void *bytes, size_t count, size_t shift);

void release_scratch(void);

/* Compares bits, except that any NaN equals any other. */
void assert_same_floats(const float *actual, const float *expected, int64_t count);

#endif
