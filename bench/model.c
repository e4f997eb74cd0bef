/* Real weights: read, quantize, fold, pack. */
#include "bench/workload.h"

#include "bench/experts.h"
#include "console/entries.h"

static bool same_assumption(const nbf_model_entry *a, const nbf_model_entry *b) {
    return a->orientation == b->orientation && strcmp(a->format, b->format) == 0 &&
           strcmp(a->orientation_reason, b->orientation_reason) == 0;
}

/* One line for each group of layers that has the same format and lies the same way. */
static void print_assumptions(const workload *w, FILE *out) {
    bool *told = allocate(w->count, sizeof *told);
    for (size_t i = 0; i < w->count; i++) {
        if (told[i]) continue;
        const nbf_model_entry first = entry_of(w->model, w->layers[i].entry);
        size_t count = 0;
        for (size_t j = i; j < w->count; j++) {
            const nbf_model_entry other = entry_of(w->model, w->layers[j].entry);
            if (!same_assumption(&first, &other)) continue;
            told[j] = true;
            count++;
        }
        const bool mirrored = first.orientation == NBF_KN;
        if (first.role == NBF_ROLE_TIED_EMBEDDING)
            fprintf(out,
                    "  The %s token embedding is taken to be the output layer too, as [N,K].\n",
                    first.format);
        else
            fprintf(out, "  %zu %s layers are taken as %s: %s.\n", count, first.format,
                    mirrored ? "[K,N] and folded" : "[N,K]", first.orientation_reason);
    }
    free(told);
}

workload list_model(const options *o, FILE *out) {
    workload w = {.options = o, .copies = 1};
    size_t skipped = 0;
    check(nbf_model_open(o->model, &o->model_options, &w.model, &failure));
    for (size_t i = 0; i < nbf_model_count(w.model); i++) {
        const nbf_model_entry e = entry_of(w.model, i);
        const int k_axis = e.rank - 1 - (e.orientation == NBF_KN), n_axis = 2 * e.rank - 3 - k_axis;
        /* A matrix of unknown use is timed too: unlike quantizing it, that does no harm. */
        const bool maybe_layer = e.keep == NBF_KEEP_UNKNOWN || e.keep == NBF_KEEP_SPARED;
        if (!is_multiplied(&e) && (!maybe_layer || e.rank > 2)) continue;
        if (is_later_expert(w.model, &e)) continue;
        if (e.problem || e.keep == NBF_KEEP_ORIENTATION) {
            if (skipped++ == 0)
                complain("%s", e.problem ? e.problem
                                         : "some layers could lie either way: see --orientation");
            continue;
        }
        const int64_t experts = count_experts(w.model, &e);
        if (experts && !w.choices) w.choices = o->choices ? o->choices : choices_of(w.model);
        add_layer(&w, (layer){.n = e.shape[n_axis],
                              .k = e.shape[k_axis],
                              .experts = experts,
                              .x_per_choice = follows_experts(&e),
                              .entry = i});
        w.quantized = w.quantized || is_quantized(&e) || e.packed;
    }
    if (!w.count)
        die(1, "%s: none of its %zu tensors is a linear layer that nibfold reads", o->model,
            nbf_model_count(w.model));
    fprintf(out, "Weights from %s.\n", printable(o->model).text);
    print_assumptions(&w, out);
    if (skipped) fprintf(out, "  %zu layers that nibfold does not read are left out.\n", skipped);
    return w;
}

static nbf_tensor convert(const options *o, const nbf_tensor *source, nbf_type type, int k_axis) {
    nbf_tensor t = NBF_INIT(nbf_tensor);
    if (nbf_type_bits(type) <= 8) {
        nbf_quantize_options how = {.size = sizeof how,
                                    .type = type,
                                    .scale_type = NBF_F16,
                                    .offset_kind = o->offsets,
                                    .block = {1, 1}};
        how.block[k_axis] = o->block;
        check(nbf_quantize(source, &how, &t, &failure));
        return t;
    }
    const size_t bytes = (size_t)(source->shape[0] * source->shape[1] * nbf_type_bits(type) / 8);
    void *values = allocate(bytes, 1);
    check(nbf_dequantize(source, type, values, bytes, &failure));
    const nbf_tensor dense = {.size = sizeof dense,
                              .type = type,
                              .rank = 2,
                              .shape = {source->shape[0], source->shape[1]},
                              .data = values};
    check(nbf_tensor_copy(&dense, &t, &failure));
    free(values);
    return t;
}

/* One matrix of an entry, which may be a stack. It borrows from `source`. */
static nbf_tensor matrix_of(const nbf_tensor *source, int64_t index) {
    const int64_t rows = source->shape[source->rank - 2], columns = source->shape[source->rank - 1];
    const nbf_shape_op stack = {
        .size = sizeof stack, .kind = NBF_RESHAPE, .count = 3, .args = {-1, rows, columns}};
    const nbf_shape_op drop = {.size = sizeof drop, .kind = NBF_SQUEEZE, .count = 1};
    nbf_tensor t = NBF_INIT(nbf_tensor);
    check(nbf_fold(source, &stack, 1, &t, &failure));
    check(nbf_slice(&t, 0, index, 1, &t, &failure));
    check(nbf_fold(&t, &drop, 1, &t, &failure));
    return t;
}

/* Expert 0, or a layer's only matrix, also gives the reference sums. */
static nbf_weights *convert_matrix(const workload *w, layer *l, const nbf_tensor *source,
                                   int64_t expert, nbf_type type) {
    const nbf_shape_op transpose = nbf_swap_of_last_axes(2);
    const nbf_orientation orientation = entry_of(w->model, l->entry).orientation;
    nbf_tensor matrix = matrix_of(source, source->rank > 2 ? expert : 0);
    nbf_tensor converted = convert(w->options, &matrix, type, orientation == NBF_NK);
    nbf_weights *weights = NULL;
    if (expert == 0) l->expected = reference_sums(l, &converted, orientation);
    if (orientation == NBF_KN) check(nbf_fold(&converted, &transpose, 1, &converted, &failure));
    check(nbf_weights_pack(&converted, NULL, &weights, &failure));
    nbf_tensor_release(&converted);
    nbf_tensor_release(&matrix);
    return weights;
}

/* A stack stays one only as the model has it. */
static void load_layer(const workload *w, layer *l, nbf_type type) {
    const nbf_model_entry e = entry_of(w->model, l->entry);
    const bool own = type == NBF_TYPE_DEFAULT, apart = l->experts && (e.rank == 2 || !own);
    nbf_tensor source = NBF_INIT(nbf_tensor);
    check(nbf_model_tensor(w->model, l->entry, &source, &failure));
    nbf_tensor first = matrix_of(&source, 0);
    l->original = reference_sums(l, &first, e.orientation);
    nbf_tensor_release(&first);
    const size_t bytes = (size_t)l->checked * sizeof *l->original;
    if (own) l->expected = memcpy(allocate(bytes, 1), l->original, bytes);

    if (apart) l->each = (nbf_weights **)allocate((size_t)l->experts, sizeof(nbf_weights *));
    for (int64_t expert = 0; expert < (apart ? l->experts : 1); expert++) {
        const size_t entry =
            expert && e.rank == 2 ? entry_of_expert(w->model, &e, expert) : l->entry;
        nbf_weights **out = apart ? &l->each[expert] : &l->weights;
        if (!own && entry != l->entry) {
            nbf_tensor_release(&source);
            check(nbf_model_tensor(w->model, entry, &source, &failure));
        }
        if (own)
            check(nbf_model_weights(w->model, entry, out, &failure));
        else
            *out = convert_matrix(w, l, &source, expert, type);
    }
    nbf_tensor_release(&source);
}

void load_weights(workload *w, nbf_type type) {
    char what[64];
    snprintf(what, sizeof what, "loading as %s weights", weights_name(type));
    for (size_t i = 0; i < w->count; i++) {
        progress_step(what, i, w->count);
        load_layer(w, &w->layers[i], type);
    }
}
