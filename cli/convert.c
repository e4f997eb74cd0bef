/* pack and dequantize: both write a model again, a tensor at a time. */
#include "cli/commands.h"
#include "console/relative_error.h"

#include <signal.h>
#include <stdlib.h>

static nbf_writer *writer;
static volatile sig_atomic_t stopped_by;

static void note_signal(int number) { stopped_by = number; }

/* However the program ends, this removes the unfinished file. */
static void discard(void) {
    nbf_writer_destroy(writer);
    writer = NULL;
}

static void stop_if_asked(void) {
    if (!stopped_by) return;
    progress("%s", "");
    discard();
    signal(stopped_by, SIG_DFL);
    raise(stopped_by);
}

/* Returns how many weights cannot be converted. */
static size_t begin(const request *r) {
    size_t unreadable = 0;
    for (size_t i = 0; i < nbf_model_count(r->model); i++) {
        const nbf_model_entry e = entry_of(r, i);
        if (is_damaged(&e)) die(EXIT_FAILURE, "%s", e.problem);
        if (!is_unread_weight(&e)) continue;
        fprintf(stderr, "%s: %s; it is %s\n", program, e.problem,
                e.array ? "copied as it is" : "left out");
        unreadable++;
    }
    if (unreadable == nbf_model_count(r->model))
        die(EXIT_FAILURE, "the model has no tensor that nibfold reads");
    atexit(discard);
    const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT(signals); i++)
        if (signal(signals[i], note_signal) == SIG_IGN) signal(signals[i], SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    check(nbf_writer_create(r->output, &writer, &failure));
    return unreadable;
}

static void next_tensor(const request *r, const char *what, size_t index) {
    nbf_model_evict(r->model);
    stop_if_asked();
    progress_step(what, index, nbf_model_count(r->model));
}

static int finish(const request *r, size_t unreadable) {
    stop_if_asked();
    progress("finishing %s", r->output);
    check(nbf_writer_commit(writer, &failure));
    progress("%s", "");
    if (!unreadable) return EXIT_SUCCESS;
    fprintf(stderr, "%s: the %zu tensors named above were not converted\n", program, unreadable);
    return EXIT_INCOMPLETE;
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
        for (size_t i = 0; i < length; i++) add_squares(&s, after[i], before[i]);
    }
    nbf_weights_destroy(original);
    nbf_weights_destroy(rounded);
    free(before);
    return s;
}

typedef struct tally {
    size_t quantized, imported, mirrored, copied;
    double weights, bytes;
    squares loss;
    double worst;
    const char *worst_name;
    const char *why_mirrored;
} tally;

static nbf_weights *quantize(const request *r, size_t index, const nbf_model_entry *e, tally *t) {
    nbf_quantize_options how = {.size = sizeof how,
                                .type = r->type,
                                .scale_type = NBF_F16,
                                .offset_kind = r->offsets,
                                .block = {1, 1}};
    const nbf_weights_options options = {.size = sizeof options, .orientation = e->orientation};
    nbf_tensor dense = NBF_INIT(nbf_tensor), codes = dense;
    nbf_weights *weights = NULL;
    how.block[e->orientation == NBF_NK] = r->block;
    check(nbf_model_tensor(r->model, index, &dense, &failure));
    if (nbf_quantize(&dense, &how, &codes, &failure) != NBF_OK)
        die(EXIT_FAILURE, "%s: tensor %s: %s", printable(e->file).text, printable(e->name).text,
            failure.message);
    const squares loss = measure_loss(&dense, &codes);
    nbf_tensor_release(&dense);
    nbf_model_evict(r->model);
    check(nbf_weights_pack(&codes, &options, &weights, &failure));
    nbf_tensor_release(&codes);
    t->quantized++;
    t->loss = (squares){t->loss.error + loss.error, t->loss.size + loss.size};
    if (relative_error(loss) >= t->worst) {
        t->worst = relative_error(loss);
        t->worst_name = e->name;
    }
    return weights;
}

static void pack_entry(const request *r, size_t index, const nbf_model_entry *e, tally *t) {
    nbf_weights *weights = NULL;
    nbf_weights_info info = NBF_INIT(nbf_weights_info);
    if (e->array && !is_quantized(e)) {
        weights = quantize(r, index, e, t);
    } else {
        check(nbf_model_weights(r->model, index, &weights, &failure));
        t->imported++;
    }
    check(nbf_writer_add_weights(writer, e, weights, &failure));
    check(nbf_weights_describe(weights, &info, &failure));
    nbf_weights_destroy(weights);
    t->weights += (double)info.n * (double)info.k;
    t->bytes += (double)info.bytes;
    t->mirrored += e->orientation == NBF_KN;
    if (e->orientation == NBF_KN) t->why_mirrored = e->orientation_reason;
}

static void print_tally(const request *r, const tally *t) {
    printf("%s: %.1f M packed weights in %.1f MB, %.2f bits each\n", r->output, 1e-6 * t->weights,
           1e-6 * t->bytes, t->weights > 0 ? 8 * t->bytes / t->weights : 0);
    if (t->quantized)
        printf("  %zu tensors quantized to %d bits: relative L2 error %.3g, at worst %.3g in %s\n",
               t->quantized, nbf_type_bits(r->type), relative_error(t->loss), t->worst,
               printable(t->worst_name).text);
    if (t->imported)
        printf("  %zu tensors were quantized already and are kept exactly: error 0\n", t->imported);
    if (t->mirrored) printf("  %zu tensors folded from [K,N]: %s\n", t->mirrored, t->why_mirrored);
    printf("  %zu other tensors copied\n", t->copied);
}

/* Weights go first: their sizes are multiples of their alignment, so nothing needs padding. */
int pack(const request *r) {
    const size_t unreadable = begin(r);
    tally t = {.worst_name = ""};
    for (int copying = 0; copying < 2; copying++) {
        for (size_t i = 0; i < nbf_model_count(r->model); i++) {
            const nbf_model_entry e = entry_of(r, i);
            const bool packs = !e.problem && (!e.array || is_quantized(&e) || is_multiplied(&e));
            next_tensor(r, copying ? "copying the other tensors" : "packing", i);
            if (packs && !copying) pack_entry(r, i, &e, &t);
            if (packs || !copying || !e.array) continue;
            check(nbf_writer_add_array(writer, &e, &failure));
            t.copied++;
        }
    }
    const int status = finish(r, unreadable);
    print_tally(r, &t);
    return status;
}

static void write_f32(const request *r, size_t index, nbf_model_entry e) {
    nbf_tensor t = NBF_INIT(nbf_tensor);
    check(nbf_model_tensor_compact(r->model, index, &t, &failure));
    float *values = allocate((size_t)elements_of(&e), sizeof *values);
    e.format = "F32";
    e.array = values;
    e.bytes = (size_t)elements_of(&e) * sizeof *values;
    check(nbf_dequantize(&t, NBF_F32, values, e.bytes, &failure));
    check(nbf_writer_add_array(writer, &e, &failure));
    nbf_tensor_release(&t);
    free(values);
}

int dequantize(const request *r) {
    const size_t unreadable = begin(r);
    size_t written[2] = {0};
    for (int copying = 0; copying < 2; copying++) {
        for (size_t i = 0; i < nbf_model_count(r->model); i++) {
            const nbf_model_entry e = entry_of(r, i);
            next_tensor(r, copying ? "copying the other tensors" : "dequantizing", i);
            if (copying ? !e.problem || !e.array : e.problem != NULL) continue;
            if (copying)
                check(nbf_writer_add_array(writer, &e, &failure));
            else
                write_f32(r, i, e);
            written[copying]++;
        }
    }
    const int status = finish(r, unreadable);
    printf("%s: %zu tensors in f32, and %zu of other types copied\n", r->output, written[0],
           written[1]);
    return status;
}
