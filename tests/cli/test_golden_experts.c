/* The experts of real architectures, from files that `nibfold pack` made, against transformers. The
 * test runs in the folder that holds them. */
#include "console/relative_error.h"
#include "tests/support/calls.h"
#include "tests/support/golden.h"
#include "tests/support/models.h"

#define PREFIX "model.layers.0.mlp.experts."

typedef struct mixture {
    nbf_model *model;
    int64_t experts, inner;
    nbf_weights *handles[32];
    size_t handle_count;
} mixture;

static const nbf_weights *weights_named(mixture *m, const char *name) {
    nbf_weights **w = &m->handles[m->handle_count++];
    assert_true(entry_named(m->model, name).packed);
    OK(nbf_model_weights(m->model, index_named(m->model, name), w, &error));
    return *w;
}

static nbf_layer each_expert(mixture *m, const char *leaf) {
    const nbf_weights **experts = scratch((size_t)m->experts * sizeof(nbf_weights *));
    for (int64_t e = 0; e < m->experts; e++)
        experts[e] = weights_named(m, text_of(PREFIX "%" PRId64 ".%s.weight", e, leaf));
    return (nbf_layer){.size = sizeof(nbf_layer), .experts = experts};
}

static nbf_layer stack(mixture *m, const char *leaf) {
    return (nbf_layer){.size = sizeof(nbf_layer),
                       .weights = weights_named(m, text_of(PREFIX "%s", leaf)),
                       .bias = entry_named(m->model, text_of(PREFIX "%s_bias", leaf)).array};
}

static void run(call *c, size_t values) {
    for (size_t i = 0; i < c->count; i++) c->layers[i].y = guarded_nans(values * sizeof(float));
    plan_call(c);
    OK(nbf_matmul_layers(ARGUMENTS_OF(c), &error));
}

/* These two leave the call with the last layer and its x. */
static void gate_as_qwen(mixture *m, call *c, size_t count) {
    c->layers[0] = each_expert(m, "gate_proj");
    c->layers[1] = each_expert(m, "up_proj");
    c->count = 2;
    run(c, count);
    const float *gate = c->layers[0].y;
    float *up = c->layers[1].y;
    for (size_t i = 0; i < count; i++) up[i] *= gate[i] / (1 + expf(-gate[i]));
    c->args.x = up;
    c->layers[0] = each_expert(m, "down_proj");
}

static void gate_as_gpt_oss(mixture *m, call *c, size_t count) {
    c->layers[0] = stack(m, "gate_up_proj");
    c->count = 1;
    run(c, 2 * count);
    float *both = c->layers[0].y;
    for (size_t i = 0; i < count; i++) {
        const float gate = fminf(both[2 * i], 7), up = fmaxf(-7, fminf(both[2 * i + 1], 7));
        both[i] = (up + 1) * gate / (1 + expf(-1.702f * gate));
    }
    c->args.x = both;
    c->layers[0] = stack(m, "down_proj");
}

static double error_of_case(const golden *g, nbf_precision precision) {
    const char *name = golden_text(g, "name");
    const nbf_tensor x = golden_field(g, "x"), ids = golden_field(g, "ids"),
                     y = golden_field(g, "y");
    mixture m = {.model = open_model(text_of("%s.packed", name)),
                 .experts = golden_number(g, "experts"),
                 .inner = golden_number(g, "inner")};
    call c = {.routing = {.size = sizeof c.routing,
                          .experts = m.experts,
                          .choices = ids.shape[1],
                          .ids = ids.data},
              .args = args_for(x.data, x.shape[0], precision)};
    c.args.bias_type = NBF_F16;
    (strcmp(name, "gpt_oss") == 0 ? gate_as_gpt_oss
                                  : gate_as_qwen)(&m, &c, (size_t)(element_count(&ids) * m.inner));
    c.count = 1;
    c.routing.x_per_choice = true;
    c.routing.weights = golden_field(g, "weights").data;
    run(&c, (size_t)element_count(&y));

    squares s = {0};
    for (int64_t i = 0; i < element_count(&y); i++)
        add_squares(&s, ((const float *)c.layers[0].y)[i], ((const float *)y.data)[i]);
    while (m.handle_count) nbf_weights_destroy(m.handles[--m.handle_count]);
    nbf_model_destroy(m.model);
    return relative_error(s);
}

static void experts_give_what_transformers_does(UNUSED_STATE) {
    const double allowed[] = {
        [NBF_PRECISION_F32] = 1e-6, [NBF_PRECISION_INT16] = 1e-4, [NBF_PRECISION_INT8] = 2e-2};
    for (golden g = open_optional_golden("experts"); next_case(&g);) {
        for (size_t i = 0; i < NBF_COUNT(precisions); i++) {
            const double off = error_of_case(&g, precisions[i]);
            print_message("%s in %s: %.1e\n", golden_text(&g, "name"),
                          nbf_precision_name(precisions[i]), off);
            assert_true(off < allowed[precisions[i]]);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(experts_give_what_transformers_does)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
