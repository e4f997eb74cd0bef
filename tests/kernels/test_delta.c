/* The gated delta rule, against its formula in double. */
#include "tests/support/attention.h"
#include "tests/support/calls.h"

typedef nbf_delta_args args;

static float *noise(int64_t count, float size, float middle) {
    float *values = scratch((size_t)count * sizeof *values);
    for (int64_t i = 0; i < count; i++) values[i] = middle + size * random_unit();
    return guarded(values, (size_t)count * sizeof *values);
}

static int64_t outputs_of(const args *a) { return a->sequences * a->tokens * a->heads * a->length; }
static int64_t states_of(const args *a) { return a->sequences * a->heads * a->length * a->length; }

/* Q lies head by head, and K and V densely. Keys are no longer than 1, as the models make them. */
static args random_call(int64_t tokens, int64_t length) {
    args a = {
        .size = sizeof a, .sequences = 1 + random_below(2), .tokens = tokens, .length = length};
    a.key_heads = 1 + random_below(2);
    a.heads = a.key_heads * (1 + random_below(2));
    a.per_column = random_below(2);
    const int64_t gates = a.sequences * tokens * a.heads, keys = tokens * a.key_heads * length;
    a.q = noise(a.sequences * keys, 1, 0);
    a.q_strides = (nbf_strides){keys, length, tokens * length};
    a.k = noise(a.sequences * keys, 1 / sqrtf((float)length), 0);
    a.v = noise(gates * length, 1, 0);
    a.decay = noise(gates * (a.per_column ? length : 1), 0.5f, -0.5f);
    a.rate = noise(gates, 0.5f, 0.5f);
    a.state = noise(states_of(&a), 1, 0);
    return a;
}

static args run(args a) {
    a.out = guarded_nans((size_t)outputs_of(&a) * sizeof(float));
    a.new_state = guarded_nans((size_t)states_of(&a) * sizeof(float));
    OK(nbf_delta_rule(&a, &error));
    return a;
}

static void check_row(const args *a, int64_t sequence, int64_t head, int64_t row) {
    const int64_t n = a->length, first = ((sequence * a->heads + head) * n + row) * n;
    const float *decay = a->decay, *rate = a->rate, *v = a->v, *out = a->out;
    double state[NBF_MAX_DELTA_LENGTH];
    for (int64_t i = 0; i < n; i++) state[i] = ((const float *)a->state)[first + i];
    for (int64_t token = 0; token < a->tokens; token++) {
        const int64_t gate = (sequence * a->tokens + token) * a->heads + head;
        const int64_t shared = head % a->key_heads;
        const float *q =
            (const float *)a->q + ((sequence * a->key_heads + shared) * a->tokens + token) * n;
        const float *k = (const float *)a->k + (gate / a->heads * a->key_heads + shared) * n;
        double change = v[gate * n + row], sum = 0;
        for (int64_t i = 0; i < n; i++)
            change -= k[i] * (state[i] *= exp((double)decay[a->per_column ? gate * n + i : gate]));
        for (int64_t i = 0; i < n; i++) sum += q[i] * (state[i] += rate[gate] * change * k[i]);
        sum *= a->scale != 0 ? a->scale : 1 / sqrt((double)n);
        CHECK(fabs(out[gate * n + row] - sum) < 2e-6, "%g, not %g", (double)out[gate * n + row],
              sum);
    }
    for (int64_t i = 0; i < n; i++)
        assert_true(fabs(((const float *)a->new_state)[first + i] - state[i]) < 1e-6);
}

static void every_kernel_follows_the_formula(UNUSED_STATE) {
    const int64_t tokens[] = {0, 1, 2, 7}, lengths[] = {32, 32, 96, 32, 256};
    for (size_t i = 0; i < 14; i++) {
        args a = random_call(tokens[i % 4], lengths[i % 5]);
        a.scale = i % 3 ? 0 : 0.1f;
        for (const nbf_isa *isa = attention_isas(); (a.isa = *isa); isa++) {
            in_case("call %zu on %s", i, nbf_isa_name(a.isa));
            const args done = run(a);
            for (int64_t row = 0; row < a.sequences * a.heads * a.length; row += 1 + a.length / 90)
                check_row(&done, row / a.length / a.heads, row / a.length % a.heads,
                          row % a.length);
        }
        release_scratch();
    }
}

static void threads_and_a_state_in_place_change_no_bit(UNUSED_STATE) {
    size_t tasks = 0;
    args a = random_call(20, 128);
    a.threads = 1;
    const args alone = run(a);
    a.threads = 3;
    a.parallel_for = shuffled_pool;
    a.pool = &tasks;
    a.out = scratch((size_t)outputs_of(&a) * sizeof(float));
    a.state = a.new_state = shifted(a.state, (size_t)states_of(&a) * sizeof(float), 1);
    OK(nbf_delta_rule(&a, &error));
    assert_int_equal(tasks, 3);
    assert_same_floats(a.out, alone.out, outputs_of(&a));
    assert_memory_equal(a.new_state, alone.new_state, (size_t)states_of(&a) * sizeof(float));
}

static void bad_arguments_are_named(UNUSED_STATE) {
    const args sound = run(random_call(1, 32));
    args a[] = {sound, sound, sound, sound, sound, sound};
    a[0].length = 48;
    a[1].length = 288;
    a[2].key_heads = 5;
    a[3].k_strides.token = -1;
    a[4].rate = NULL;
    a[5].heads = a[5].key_heads = a[5].sequences = INT32_MAX;
    REFUSED(nbf_delta_rule(a, &error), NBF_UNSUPPORTED, "length 48 is not a multiple of 32");
    REFUSED(nbf_delta_rule(a + 1, &error), NBF_UNSUPPORTED, "at most 256");
    REFUSED(nbf_delta_rule(a + 2, &error), NBF_INVALID, "key_heads is 5");
    REFUSED(nbf_delta_rule(a + 3, &error), NBF_INVALID, "k has a stride of -1");
    REFUSED(nbf_delta_rule(a + 4, &error), NBF_INVALID, "rate is NULL");
    REFUSED(nbf_delta_rule(a + 5, &error), NBF_UNSUPPORTED, "spans");
    REFUSED(nbf_delta_rule(NULL, &error), NBF_INVALID, "args");
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(every_kernel_follows_the_formula),
                                       TEST(threads_and_a_state_in_place_change_no_bit),
                                       TEST(bad_arguments_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
