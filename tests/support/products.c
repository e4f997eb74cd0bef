#include "tests/support/products.h"

#include "tests/support/shapes.h"

#include <float.h>

const nbf_precision precisions[3] = {NBF_PRECISION_F32, NBF_PRECISION_INT16, NBF_PRECISION_INT8};

#ifdef WITH_EMULATED_VNNI
extern const nbf_kernels emulated_vnni_kernels;
#endif

const nbf_kernels *const *runnable_kernels(void) {
    static const nbf_kernels *list[16];
    if (list[0]) return list;
    size_t count = 0;
    list[count++] = nbf_find_kernels(NBF_ISA_SCALAR, 0);
    if (getenv("NIBFOLD_EXPECT_ISA")) {
        list[count] = nbf_find_kernels(NBF_ISA_BEST, nbf_cpu_features());
        return list;
    }
    for (nbf_isa isa = NBF_ISA_SCALAR + 1; nbf_isa_name(isa); isa++) {
        if (nbf_isa_available(isa))
            list[count++] = nbf_find_kernels(isa, nbf_cpu_features());
        else if (nbf_find_kernels(isa, ~0u))
            print_message("skipped: this CPU cannot run the %s kernels\n", nbf_isa_name(isa));
    }
#ifdef WITH_EMULATED_VNNI
    list[count] = &emulated_vnni_kernels;
#endif
    return list;
}

nbf_weights *pack(const nbf_tensor *t, nbf_orientation orientation) {
    const nbf_weights_options options = {.size = sizeof options, .orientation = orientation};
    size_t bytes = 0;
    OK(nbf_weights_packed_size(t, &options, &bytes, &error));
    void *packed = guarded(random_stream(NBF_U8, (int64_t)bytes, 0), bytes);
    OK(nbf_weights_pack_into(t, &options, packed, bytes, &error));
    nbf_weights *w = NULL;
    OK(nbf_weights_open(packed, bytes, &w, &error));
    return w;
}

nbf_weights *borrow(const nbf_tensor *t, nbf_orientation orientation) {
    const nbf_weights_options options = {.size = sizeof options, .orientation = orientation};
    nbf_weights *w = NULL;
    OK(nbf_weights_borrow(t, &options, &w, &error));
    return w;
}

nbf_weights_info info_of(const nbf_weights *w) {
    nbf_weights_info info = NBF_INIT(nbf_weights_info);
    OK(nbf_weights_describe(w, &info, &error));
    return info;
}

void assert_reads_back(const nbf_weights *w, const nbf_tensor *t) {
    const int64_t first = random_below(t->shape[0]), count = t->shape[0] - first, k = t->shape[1];
    const dense expected = dense_of(t), turned = permuted(&expected, (int64_t[]){1, 0});
    const size_t bytes = (size_t)(count * k) * sizeof(float);
    float *rows = scratch(bytes);
    OK(nbf_weights_read_rows(w, first, count, NBF_F32, rows, bytes, &error));
    assert_same_floats(rows, expected.values + first * k, count * k);

    const nbf_weights_info info = info_of(w);
    const nbf_orientation orientation = (nbf_orientation)random_below(2);
    nbf_tensor out = NBF_INIT(nbf_tensor);
    OK(nbf_weights_unpack(w, orientation, &out, &error));
    assert_same_floats(dequantized(&out), (orientation == NBF_NK ? expected : turned).values,
                       element_count(t));
    assert_true(out.type == info.type && out.scale.type == info.scale_type &&
                out.offset.type == info.offset_type && out.offset_kind == info.offset_kind);
    nbf_tensor_release(&out);
}

nbf_matmul_args args_for(const float *x, int64_t m, nbf_precision precision) {
    return (nbf_matmul_args){
        .size = sizeof(nbf_matmul_args), .m = m, .x = x, .precision = precision, .threads = 1};
}

void *guarded_nans(size_t bytes) { return guarded(memset(scratch(bytes), 0xff, bytes), bytes); }

nbf_matmul_plan add_workspace(const nbf_weights *w, nbf_matmul_args *args) {
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    OK(nbf_matmul_query(w, args, &plan, &error));
    args->workspace = guarded_nans(plan.workspace_bytes);
    args->workspace_bytes = plan.workspace_bytes;
    return plan;
}

bool in_super_blocks(const nbf_matmul_plan *plan) { return !strncmp(plan->kernel, "super-", 6); }

float *multiply(const nbf_kernels *kernels, const nbf_weights *w, nbf_matmul_args args) {
    if (!args.workspace) add_workspace(w, &args);
    args.y = guarded_nans((size_t)(args.m * w->features) * sizeof(float));
    OK(nbf_matmul_on(kernels, w, &args, &error));
    return args.y;
}

static double clamped_code(double value) { return fmax(-127, fmin(127, nearbyint(value))); }

/* One row as the kernels see it. Blocks run over the weight's stored positions. */
static void round_row(double *out, const float *x, const nbf_tensor *t,
                      const nbf_matmul_plan *plan) {
    const int64_t k = t->shape[1], block = plan->activation_block;
    const void *order = t->order_axis == 1 ? t->order : NULL;
    for (int64_t i = 0; i < k; i++) out[i] = x[i];
    for (int64_t first = 0; block && first < k; first += block) {
        const int64_t end = nbf_min(k, first + block);
        float largest = 0;
        for (int64_t i = first; i < end; i++)
            largest = fmaxf(largest, fabsf(x[order ? nbf_order_at(order, i) : i]));
        const float scale = largest / 127;
        for (int64_t i = first; i < end; i++) {
            const int64_t at = order ? nbf_order_at(order, i) : i;
            const float steps = scale > 0 ? x[at] / scale : 0;
            const double high = clamped_code(steps), low = clamped_code((steps - high) * 256);
            out[at] = scale * (plan->precision == NBF_PRECISION_INT16 ? high + low / 256 : high);
        }
    }
}

typedef struct reference {
    double *sums, *bounds;
} reference;

static reference reference_for(const nbf_tensor *t, const nbf_weights *w, nbf_matmul_args args) {
    const int64_t n = t->shape[0], k = t->shape[1];
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    OK(nbf_matmul_query(w, &args, &plan, &error));
    /* The integer kernels add scale * signed code and the rest apart, so those set the bound. */
    nbf_tensor centred = *t;
    const float midpoint = in_super_blocks(&plan) ? 0 : (float)nbf_kernel_midpoint(t);
    centred.super_offset = (nbf_grid){0};
    centred.offset_kind = NBF_OFFSET_SUBTRACTED;
    centred.offset = (nbf_grid){.type = NBF_F32, .data = &midpoint};
    const float *values = values_of(t),
                *parts = plan.activation_block ? values_of(&centred) : values;
    const size_t bytes = (size_t)(args.m * n) * sizeof(double);
    const reference r = {scratch(bytes), scratch(bytes)};
    double *x = scratch((size_t)k * sizeof *x);
    for (int64_t at = 0; at < args.m * n; at++) {
        const int64_t start = at % n * k;
        if (start == 0)
            round_row(x, (const float *)args.x + at / n * (args.x_stride ? args.x_stride : k), t,
                      &plan);
        double size = 0, weights = 0;
        for (int64_t i = 0; i < k; i++) {
            const double weight =
                fabs((double)parts[start + i]) + fabs((double)values[start + i] - parts[start + i]);
            r.sums[at] += x[i] * values[start + i];
            size += fabs(x[i]) * weight;
            weights += weight;
        }
        /* Below FLT_MIN, an activation scale has an absolute error, and codes reach 2^15. */
        r.bounds[at] =
            (double)(k + 8) * 0x1p-24 * size + (weights * 0x1p15 + (double)k) * FLT_TRUE_MIN;
    }
    return r;
}

static void assert_within(const float *y, reference r, int64_t count, const char *who) {
    for (int64_t at = 0; at < count; at++)
        CHECK(fabs(y[at] - r.sums[at]) <= r.bounds[at],
              "%s: y[%" PRId64 "] is %.9g, expected %.9g within %.2g", who, at, y[at], r.sums[at],
              r.bounds[at]);
}

void assert_product(const float *y, const nbf_tensor *t, const nbf_weights *w,
                    nbf_matmul_args args) {
    assert_within(y, reference_for(t, w, args), args.m * w->n, "matmul");
}

float *check_all_kernels(const nbf_tensor *t, const nbf_weights *w, nbf_matmul_args args) {
    const reference r = reference_for(t, w, args);
    const bool integer = add_workspace(w, &args).precision != NBF_PRECISION_F32;
    const size_t bytes = (size_t)(args.m * w->n) * sizeof(float);
    float *defined = NULL, *y = args.y = guarded_nans(bytes);
    for (const nbf_kernels *const *k = runnable_kernels(); *k; k++) {
        memset(args.workspace, 0xff, args.workspace_bytes);
        memset(y, 0xff, bytes);
        OK(nbf_matmul_on(*k, w, &args, &error));
        assert_within(y, r, args.m * w->n, nbf_isa_name((*k)->isa));
        if (!defined) defined = shifted(y, bytes, 0);
        for (int64_t i = 0; integer && i < args.m * w->n; i++)
            CHECK(nbf_float_bits(y[i]) == nbf_float_bits(defined[i]),
                  "%s: y[%" PRId64 "] is %a, but the definition gives %a", nbf_isa_name((*k)->isa),
                  i, y[i], defined[i]);
    }
    return defined;
}
