/* Writes a whole model as one packed file, a tensor at a time. */
#include "cli/output.h"
#include "cli/rules.h"
#include "cli/summary.h"

/* One chain of sums would take a third of all the time of packing. */
static void add_row(squares *total, const float *values, const float *references, size_t count) {
    enum { CHAINS = 8 };
    squares chains[CHAINS] = {0};
    size_t i = 0;
    for (; i + CHAINS <= count; i += CHAINS)
        for (size_t j = 0; j < CHAINS; j++)
            add_squares(&chains[j], values[i + j], references[i + j]);
    for (; i < count; i++) add_squares(total, values[i], references[i]);
    for (size_t j = 0; j < CHAINS; j++) *total = joined_squares(*total, chains[j]);
}

/* A row at a time, so that it takes no memory to speak of. */
static squares measure_loss(const nbf_tensor *dense, const nbf_tensor *codes) {
    const size_t length = (size_t)dense->shape[1], bytes = length * sizeof(float);
    float *before = allocate(2, bytes), *after = before + length;
    nbf_weights *original = NULL, *rounded = NULL;
    check(nbf_weights_borrow(dense, NULL, &original, &failure));
    check(nbf_weights_borrow(codes, NULL, &rounded, &failure));
    squares s = {0};
    for (int64_t row = 0; row < dense->shape[0]; row++) {
        check(nbf_weights_read_rows(original, row, 1, NBF_F32, before, bytes, &failure));
        check(nbf_weights_read_rows(rounded, row, 1, NBF_F32, after, bytes, &failure));
        add_row(&s, after, before, length);
    }
    nbf_weights_destroy(original);
    nbf_weights_destroy(rounded);
    free(before);
    return s;
}

/* Makes one matrix of a stack of experts, as nbf_model_weights does, and returns how it lies. */
static nbf_orientation make_matrix(const nbf_model_entry *e, nbf_tensor *t) {
    if (e->rank == 2) return e->orientation;
    const nbf_shape_op ops[] = {
        nbf_swap_of_last_axes(3),
        {.size = sizeof *ops, .kind = NBF_RESHAPE, .count = 2, .args = {-1, k_of(e)}}};
    const bool mirrored = e->orientation == NBF_KN;
    check(nbf_fold(t, mirrored ? ops : ops + 1, mirrored ? 2 : 1, t, &failure));
    return NBF_NK;
}

static nbf_status quantize(const request *r, size_t index, const nbf_model_entry *e, int bits,
                           summary *s, nbf_weights **weights) {
    static const nbf_type types[] = {0, 0, NBF_I2, NBF_I3, NBF_I4, NBF_I5, NBF_I6, NBF_I7, NBF_I8};
    nbf_quantize_options how = {.size = sizeof how,
                                .type = types[bits],
                                .scale_type = NBF_F16,
                                .offset_kind = r->offsets,
                                .block = {1, 1},
                                .search = true};
    nbf_weights_options options = NBF_INIT(nbf_weights_options);
    nbf_tensor dense = NBF_INIT(nbf_tensor), codes = dense;
    check(nbf_model_tensor(r->model, index, &dense, &failure));
    options.orientation = make_matrix(e, &dense);
    how.block[options.orientation == NBF_NK] = block_for(r, e);
    const nbf_status status = nbf_quantize(&dense, &how, &codes, &failure);
    if (status == NBF_OK) note_quantized(s, e, bits, measure_loss(&dense, &codes));
    nbf_tensor_release(&dense);
    evict_after(r, e->bytes);
    if (status == NBF_OK) check(nbf_weights_pack(&codes, &options, weights, &failure));
    nbf_tensor_release(&codes);
    nbf_add_context(&failure, status, "%s: tensor %s", e->file, e->name);
    return status;
}

/* Zero times a weight is zero unless the weight is not finite, and no other pass is as fast. */
static bool all_finite(const nbf_weights *weights, const nbf_weights_info *info) {
    float *x = allocate((size_t)(info->k + info->n), sizeof *x), *y = x + info->k;
    nbf_matmul_args args = {.size = sizeof args, .m = 1, .x = x, .y = y, .threads = 1};
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    check(nbf_matmul_query(weights, &args, &plan, &failure));
    args.workspace_bytes = plan.workspace_bytes;
    args.workspace = allocate(plan.workspace_bytes, 1);
    check(nbf_matmul(weights, &args, &failure));
    bool finite = true;
    for (int64_t n = 0; n < info->n; n++) finite = finite && y[n] == 0;
    free(args.workspace);
    free(x);
    return finite;
}

/* Only a lattice type's tensor packs otherwise than its blocks did. */
static void expand(nbf_weights **weights) {
    nbf_tensor t = NBF_INIT(nbf_tensor);
    check(nbf_weights_unpack(*weights, NBF_NK, &t, &failure));
    nbf_weights_destroy(*weights);
    check(nbf_weights_pack(&t, NULL, weights, &failure));
    nbf_tensor_release(&t);
}

static void pack_entry(const request *r, nbf_writer *writer, size_t index, const nbf_model_entry *e,
                       summary *s) {
    const int bits = bits_for(r, e);
    nbf_weights *weights = NULL;
    nbf_weights_info info = NBF_INIT(nbf_weights_info);
    const nbf_status status = bits ? quantize(r, index, e, bits, s, &weights)
                                   : nbf_model_weights(r->model, index, &weights, &failure);
    if (e->packed) check(status); /* a copy of its bytes would not say what they are */
    if (status != NBF_OK) {
        note_unread(index, status, failure.message, true);
        return;
    }
    check(nbf_weights_describe(weights, &info, &failure));
    if (r->expand && info.has_table && info.super_block_k) {
        expand(&weights);
        check(nbf_weights_describe(weights, &info, &failure));
    }
    if (!bits && !all_finite(weights, &info)) report_non_finite(e);
    check(nbf_writer_add_weights(writer, e, weights, &failure));
    nbf_weights_destroy(weights);
    if (!bits) evict_after(r, e->bytes);
    note_packed(s, e, &info, bits == 0);
}

static void copy_attachments(const request *r, nbf_writer *writer) {
    const char *name = NULL;
    for (size_t i = 0; (name = nbf_model_attachment_name(r->model, i)); i++) {
        const void *data = NULL;
        size_t bytes = 0;
        check(nbf_model_attachment(r->model, name, &data, &bytes, &failure));
        check(nbf_writer_attach(writer, name, data, bytes, &failure));
    }
}

static bool becomes_weights(const request *r, const nbf_model_entry *e) {
    return e->packed || (is_quantized(e) && e->keep != NBF_KEEP_ORIENTATION) || bits_for(r, e);
}

/* Weights go first: their sizes are multiples of their alignment, so they need no padding. */
int pack(const request *r) {
    summary s = {0};
    check_rules(r);
    check_conversion(r);
    nbf_writer *writer = begin_output(r, nbf_writer_create_packed);
    for (size_t i = 0; i < nbf_model_count(r->model); i++) {
        const nbf_model_entry e = declared_entry(r, i);
        next_entry(r, "packing", i);
        if (becomes_weights(r, &e)) pack_entry(r, writer, i, &e, &s);
    }
    for (size_t i = 0; i < nbf_model_count(r->model); i++) {
        nbf_model_entry e = declared_entry(r, i);
        next_entry(r, "copying the other tensors", i);
        if (becomes_weights(r, &e) && !is_unread(i)) continue;
        if (e.keep == NBF_KEEP_UNREAD) note_unread(i, e.status, e.problem, true);
        if (is_unread(i)) e.keep = NBF_KEEP_UNREAD;
        copy_entry(r, i);
        note_copied(&s, &e);
    }
    copy_attachments(r, writer);
    const int status = finish_output(r, true);
    print_summary(r, &s);
    if (r->bits && !s.quantized[r->bits].tensors) complain("warning: --bits applied to no layer");
    const bool lacks_a_part = nbf_model_warning(r->model, 0);
    return lacks_a_part ? EXIT_INCOMPLETE : status;
}
