/* Chooses a job's kernels, and lays out its workspace. */
#include "kernels/matmul/route.h"

const char *nbf_precision_name(nbf_precision precision) {
    static const char *const names[] = {[NBF_PRECISION_F32] = "f32",
                                        [NBF_PRECISION_INT16] = "int16",
                                        [NBF_PRECISION_INT8] = "int8"};
    return (size_t)precision < NBF_COUNT(names) ? names[precision] : NULL;
}

static nbf_status find_kernels(nbf_isa isa, const nbf_kernels **kernels, nbf_error *error) {
    if (!nbf_isa_name(isa))
        return NBF_FAIL(error, NBF_INVALID, "%d is not an instruction set", (int)isa);
    *kernels = nbf_find_kernels(isa, nbf_cpu_features());
    if (*kernels) return NBF_OK;
    return NBF_FAIL(error, NBF_UNSUPPORTED, "this CPU or build lacks %s; its best is %s",
                    nbf_isa_name(isa), nbf_isa_name(nbf_isa_best()));
}

static int terms_of(nbf_precision precision) {
    return precision == NBF_PRECISION_INT16 ? 2 : precision == NBF_PRECISION_INT8 ? 1 : 0;
}

static bool takes(const nbf_method *method, const nbf_weights *w, int64_t rows) {
    const nbf_kernel *kernel = method->kernel;
    return kernel->weights & w->class && kernel->arithmetic & method->arithmetic &&
           rows * terms_of(method->precision) >= kernel->least_slots &&
           (!kernel->one_row || rows == 1);
}

/* The scalar kernels end every search, and take everything. */
nbf_method nbf_method_for(const nbf_job *job, const nbf_weights *w, int64_t rows) {
    const nbf_matmul_args *a = &job->args;
    nbf_method method = {.precision =
                             w->class & NBF_CLASS_INTEGERS ? a->precision : NBF_PRECISION_F32};
    const bool super = a->flags & NBF_MATMUL_SUPER_BLOCKS &&
                       method.precision == NBF_PRECISION_INT8 && w->super_form != NBF_NO_SUPER_FORM;
    method.arithmetic = super ? NBF_IN_SUPER_BLOCKS : 1u << method.precision;
    for (const nbf_kernels *kernels = job->kernels;; kernels = kernels->base) {
        method.isa = kernels->isa;
        for (method.kernel = kernels->list; method.kernel->weights; method.kernel++)
            if (takes(&method, w, rows)) return method;
    }
}

/* The activations that share a scale must share the weight's too. */
static int group_for(const nbf_weights *w, int most) {
    const int64_t block = w->tensor.scale.block[1]; /* 0 if there is no scale */
    while (block != w->k && block % most) most /= 2;
    return most;
}

nbf_form nbf_form_for(const nbf_job *job, const nbf_weights *w, const nbf_method *method) {
    nbf_form f = {.layout = method->kernel->layout,
                  .terms = terms_of(method->precision),
                  .ordered = nbf_k_order(w) != NULL};
    switch (f.layout) {
    case NBF_X_FIELDS:
    case NBF_X_ROWS: f.row_bytes = nbf_round_up(w->k, NBF_DIRECT_UNIT) * 4; break;
    case NBF_X_STEPS: f.row_bytes = nbf_round_up(w->k, NBF_CHUNK) * 4; break;
    case NBF_X_PAIRS:
        f.group = group_for(w, job->args.activation_block);
        f.row_bytes =
            nbf_ceil_div(w->k, nbf_chunk_of(f.group)) * f.terms * (int64_t)sizeof(nbf_pair) / 2;
        break;
    case NBF_X_SUPER:
        f.group = NBF_SUPER_BLOCK;
        f.row_bytes = w->k / NBF_SUPER_BLOCK * (int64_t)sizeof(nbf_super_pair) / 2;
        break;
    }
    if (f.layout == NBF_X_FIELDS) f.fields = nbf_fields_of(w->tensor.type);
    f.row_bytes = nbf_round_up(f.row_bytes, NBF_SHARED_LINE / 2);
    return f;
}

bool nbf_same_layout(const nbf_form *a, const nbf_form *b) {
    return a->layout == b->layout && a->terms == b->terms && a->group == b->group &&
           a->fields == b->fields && a->ordered == b->ordered;
}

static uint64_t hash_of(uint64_t hash, const int64_t *facts, size_t count) {
    for (size_t i = 0; i < count; i++) hash = nbf_hash(hash, (uint64_t)facts[i]);
    return hash;
}

/* Whether a layer's experts may each have an order of K of their own. */
static bool has_many_orders(const nbf_job_layer *layer) {
    return layer->given.experts && nbf_k_order(layer->weights);
}

/* A form's key is everything that its activations depend on, but for x itself. */
static void choose_form(nbf_job *job, int index) {
    nbf_job_layer *layer = &job->layers[index];
    nbf_form f = nbf_form_for(job, layer->weights, &layer->method);
    const int64_t alone = has_many_orders(layer) ? 1 + index : 0;
    const int64_t facts[] = {job->args.m, job->k, f.layout, f.terms, f.group, f.fields, alone};
    f.key = hash_of(layer->weights->order_hash, facts, NBF_COUNT(facts));
    f.layer = index;
    for (layer->form = 0; layer->form < job->form_count; layer->form++)
        if (job->forms[layer->form].key == f.key) return;
    job->forms[job->form_count++] = f;
    job->key = nbf_hash(job->key, f.key);
}

/* Returns the rows that the bands may take in the workspace. Bands never depend on the threads,
 * since in f32 a band of one row has sums of its own. A single token's experts all read its own
 * band, so its choices are not grouped. */
static int64_t choose_bands(nbf_job *job) {
    const int64_t rows = job->rows;
    if (nbf_is_routed(job)) {
        job->band_rows = job->args.m == 1 ? 1 : NBF_TILE_ROWS;
        const int64_t enough = job->routing.experts + 1 + rows / NBF_TILE_ROWS;
        job->bands = nbf_min(rows, nbf_max(job->routing.choices, enough));
        return rows + nbf_min(rows, job->bands * (NBF_STRIP - 1));
    }
    job->bands = nbf_ceil_div(rows, NBF_TILE_ROWS);
    job->band_rows = rows ? nbf_band_width(nbf_ceil_div(rows, job->bands)) : 0;
    return nbf_band_room(rows);
}

/* Sets `*place` to the end of the workspace, and moves that on. False if it overflows. */
static bool reserve(int64_t *end, int64_t rows, int64_t row_bytes, int64_t *place) {
    int64_t bytes = 0;
    if (!nbf_multiply_sizes(rows, row_bytes, &bytes)) return false;
    *place = *end;
    *end += bytes;
    return true;
}

static bool lay_out_workspace(nbf_job *job, int64_t room) {
    const nbf_routing *r = &job->routing;
    int64_t end = NBF_SHARED_LINE + nbf_round_up(nbf_route_bytes(job), NBF_SHARED_LINE);
    bool fits = true;
    for (nbf_form *f = job->forms; f < job->forms + job->form_count; f++) {
        if (nbf_is_routed(job) && !r->x_per_choice && !has_many_orders(&job->layers[f->layer]))
            fits &= reserve(&end, job->args.m * nbf_band_room(1), f->row_bytes, &f->tokens);
        fits &= reserve(&end, nbf_round_up(room, 2), f->row_bytes, &f->bands);
    }
    for (nbf_job_layer *l = job->layers; r->weights && l < job->layers + job->layer_count; l++) {
        l->results_stride = nbf_round_up(l->n, NBF_SHARED_LINE / sizeof(float));
        fits &= reserve(&end, job->rows, l->results_stride * (int64_t)sizeof(float), &l->results);
    }
    job->workspace_bytes = (size_t)end + NBF_SHARED_LINE; /* which aligning it may take */
    return fits;
}

nbf_status nbf_plan_job(nbf_job *job, const nbf_kernels *kernels, nbf_error *error) {
    if (!kernels) NBF_TRY(find_kernels(job->args.isa, &kernels, error));
    job->kernels = kernels;
    while (!kernels->converters) kernels = kernels->base;
    job->converters = kernels->converters;

    const nbf_routing *r = &job->routing;
    const int64_t room = choose_bands(job);
    const int64_t facts[] = {r->experts, r->choices, r->x_per_choice, r->skips};
    job->key = hash_of(0, facts, NBF_COUNT(facts));
    job->form_count = 0;
    for (int i = 0; i < job->layer_count; i++) {
        job->layers[i].method = nbf_method_for(job, job->layers[i].weights, job->band_rows);
        choose_form(job, i);
    }
    if (lay_out_workspace(job, room)) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID,
                    "the workspace for m %" PRId64 " and K %" PRId64 " overflows", job->args.m,
                    job->k);
}
