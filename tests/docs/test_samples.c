/* Runs the manual's C samples, which samples.cmake cuts from its pages. */
#include "samples.h"

#include "tests/support/attention.h"
#include "tests/support/calls.h"
#include "tests/support/models.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { K = 64, N = 128, M = 3, WORKERS = 2 };

static nbf_weights *weights_of(int64_t n, int64_t k) {
    const nbf_tensor t = random_weight(NBF_I4, n, k, 32);
    return pack(&t, NBF_NK);
}

static nbf_matmul_args args_with_room(void) {
    nbf_matmul_args args = args_for(random_stream(NBF_F32, M * K, 1), M, NBF_PRECISION_INT8);
    args.workspace_bytes = 1 << 20;
    args.workspace = scratch(args.workspace_bytes);
    return args;
}

static void wait_for_all(void) {
    static atomic_int arrived;
    for (arrived++; arrived < WORKERS;) sched_yield();
}

static void *second_worker(void *context) {
    const call *c = context;
    worker(c->layers[0].weights, &c->args, 1, wait_for_all);
    return NULL;
}

static void workers_share_a_product(UNUSED_STATE) {
    enum { WIDE = 1 << 14 };
    nbf_weights *w = weights_of(WIDE, K);
    call c = {.layers = {{.weights = w}}, .args = args_with_room()};
    const float *expected = multiply(NULL, w, c.args);
    c.args.threads = WORKERS;
    c.args.y = scratch(sizeof(float) * M * WIDE);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, second_worker, &c), 0);
    worker(w, &c.args, 0, wait_for_all);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_same_floats(c.args.y, expected, M * WIDE);
    nbf_weights_destroy(w);
}

static void three_layers_in_one_call(UNUSED_STATE) {
    nbf_weights *const w[] = {weights_of(N, K), weights_of(N, K), weights_of(N, K)};
    float y[3][M * N];
    const nbf_matmul_args args = args_with_room();
    OK(project(w, (float *[]){y[0], y[1], y[2]}, &args, &error));
    for (int i = 0; i < 3; i++) {
        assert_same_floats(y[i], multiply(NULL, w[i], args), M * N);
        nbf_weights_destroy(w[i]);
    }
}

void apply_gate(float *up, const float *gate, size_t count) {
    for (size_t i = 0; i < count; i++) up[i] *= gate[i];
}

static float *through_expert(const nbf_layer *layer, int64_t experts, int id, const float *x) {
    nbf_weights *view = NULL;
    OK(nbf_weights_expert(layer->weights, experts, id, &view, &error));
    float *y = multiply(NULL, view, args_for(x, 1, NBF_PRECISION_INT8));
    nbf_weights_destroy(view);
    return y;
}

static void a_block_of_experts(UNUSED_STATE) {
    enum { EXPERTS = 128, CHOICES = 8, INNER = 32 };
    nbf_weights *const w[] = {weights_of(EXPERTS * INNER, K), weights_of(EXPERTS * INNER, K),
                              weights_of(EXPERTS * K, INNER)};
    nbf_layer l[3];
    for (int i = 0; i < 3; i++)
        l[i] = (nbf_layer){
            .size = sizeof *l, .weights = w[i], .y = scratch(sizeof(float) * M * CHOICES * INNER)};
    const int32_t *ids = random_routing(M, EXPERTS, CHOICES).ids;
    const float *shares = random_stream(NBF_F32, M * CHOICES, 1);
    const nbf_matmul_args args = args_with_room();
    OK(feed_forward(l, l + 2, INNER, ids, shares, args, &error));
    float expected[M][K] = {{0}};
    for (int i = 0; i < M * CHOICES; i++) {
        const float *x = (const float *)args.x + i / CHOICES * K;
        float *up = through_expert(&l[1], EXPERTS, ids[i], x);
        apply_gate(up, through_expert(&l[0], EXPERTS, ids[i], x), INNER);
        const float *down = through_expert(&l[2], EXPERTS, ids[i], up);
        for (int n = 0; n < K; n++) expected[i / CHOICES][n] += shares[i] * down[n];
    }
    assert_same_floats(l[2].y, (const float *)expected, M * K);
    for (int i = 0; i < 3; i++) nbf_weights_destroy(w[i]);
}

static void weights_from_a_file(UNUSED_STATE) {
    nbf_model *model = NULL;
    nbf_weights *w = NULL;
    OK(load(TESTS_DIR "/data/version-1.safetensors", "w0", &model, &w, &error));
    assert_true(info_of(w).n == 19 && info_of(w).k == 41);
    nbf_weights_destroy(w);
    nbf_model_destroy(model);
}

static void heads_and_shards(UNUSED_STATE) {
    const nbf_tensor gate = random_weight(NBF_I4, N, K, 32), up = random_weight(NBF_I4, N, K, 32);
    nbf_tensor out = NBF_INIT(nbf_tensor);
    OK(split_heads(&gate, &out, &error));
    const nbf_tensor heads = into_scratch(&out), turned = mirrored(&gate);
    assert_string_equal(NBF_SHAPE_TEXT(&heads), "[64, 2, 64]");
    assert_same_floats(values_of(&heads), values_of(&turned), N * K);

    out = (nbf_tensor)NBF_INIT(nbf_tensor);
    OK(fuse_shards(&gate, &up, 5, 7, &out, &error));
    const nbf_tensor both = into_scratch(&out);
    assert_same_floats(values_of(&both), values_of(&gate) + 5 * K, 7 * K);
    assert_same_floats(values_of(&both) + 7 * K, values_of(&up) + 5 * K, 7 * K);
}

static void a_conversation_goes_on(UNUSED_STATE) {
    nbf_attention_args a = {.tokens = 2, .keys = 5, .heads = 32, .kv_heads = 8, .key_length = 128};
    a.k.type = a.v.type = NBF_CACHE_Q8_0;
    a.causal = true;
    a.precision = NBF_PRECISION_INT16;
    fill_attention(&a, false);
    float *out = scratch((size_t)results_in(&a) * sizeof *out);
    OK(converse(a.q, a.k.data, a.v.data, a.tokens, a.keys, out, &error));
    assert_attention(out, &a);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(workers_share_a_product), TEST(three_layers_in_one_call),
        TEST(a_block_of_experts),      TEST(weights_from_a_file),
        TEST(heads_and_shards),        TEST(a_conversation_goes_on)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
