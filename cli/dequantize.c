#include "cli/output.h"

#include <math.h>
#include <stdlib.h>

static bool all_finite(const float *values, size_t count) {
    bool finite = true;
    for (size_t i = 0; i < count; i++) finite &= isfinite(values[i]) != 0;
    return finite;
}

static void write_f32(const request *r, nbf_writer *writer, size_t index, nbf_model_entry e) {
    const size_t count = (size_t)elements_of(&e);
    float *values = allocate(count, sizeof *values);
    nbf_tensor t = NBF_INIT(nbf_tensor);
    e.format = "F32";
    e.array = values;
    e.bytes = count * sizeof *values;
    check(nbf_model_tensor_compact(r->model, index, &t, &failure));
    check(nbf_dequantize(&t, NBF_F32, values, e.bytes, &failure));
    if (is_quantized(&e) && !all_finite(values, count)) report_non_finite(&e);
    check(nbf_writer_add_array(writer, &e, &failure));
    nbf_tensor_release(&t);
    free(values);
}

/* Plain safetensors has no place for GGUF's blocks. */
static bool can_copy(const request *r, size_t index, const nbf_model_entry *e) {
    return e->array || !raw_of(r, index, 0).from_gguf;
}

/* The floats go first, so that they are aligned. */
int dequantize(const request *r) {
    const size_t count = nbf_model_count(r->model);
    size_t unread = 0, converted = 0, copied = 0;
    check_conversion(r);
    for (size_t i = 0; i < count; i++) {
        const nbf_model_entry e = entry_of(r->model, i);
        if (e.keep != NBF_KEEP_UNREAD) continue;
        report_unread(&e, can_copy(r, i, &e));
        unread++;
    }
    if (unread == count) die(EXIT_FAILURE, "the model has no tensor that nibfold reads");
    nbf_writer *writer = begin_output(r, nbf_writer_create);
    for (size_t i = 0; i < count; i++) {
        const nbf_model_entry e = entry_of(r->model, i);
        next_entry(r, "dequantizing", i);
        if (e.problem) continue;
        write_f32(r, writer, i, e);
        evict_after(r, e.bytes);
        converted++;
    }
    for (size_t i = 0; i < count; i++) {
        const nbf_model_entry e = entry_of(r->model, i);
        next_entry(r, "copying the other tensors", i);
        if (!e.problem || !can_copy(r, i, &e)) continue;
        copy_entry(r, i);
        copied++;
    }
    const int status = finish_output(r, unread);
    printf("%s: %zu tensors in f32, and %zu of other types copied\n", r->output, converted, copied);
    return status;
}
