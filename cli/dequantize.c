#include "cli/output.h"

#include <math.h>
#include <stdlib.h>

static bool all_finite(const float *values, size_t count) {
    bool finite = true;
    for (size_t i = 0; i < count; i++) finite &= isfinite(values[i]) != 0;
    return finite;
}

static nbf_status write_f32(const request *r, nbf_writer *writer, size_t index, nbf_model_entry e) {
    nbf_tensor t = NBF_INIT(nbf_tensor);
    const nbf_status status = nbf_model_tensor(r->model, index, &t, &failure);
    if (status != NBF_OK) return status;
    const size_t count = (size_t)elements_of(&e);
    float *values = allocate(count, sizeof *values);
    e.format = "F32";
    e.array = values;
    e.bytes = count * sizeof *values;
    check(nbf_dequantize(&t, NBF_F32, values, e.bytes, &failure));
    if (is_quantized(&e) && !all_finite(values, count)) report_non_finite(&e);
    check(nbf_writer_add_array(writer, &e, &failure));
    nbf_tensor_release(&t);
    free(values);
    return NBF_OK;
}

/* Plain safetensors has no place for GGUF's blocks or for packed weights. */
static bool can_copy(const request *r, size_t index, const nbf_model_entry *e) {
    return e->array || !(e->packed || raw_of(r, index, 0).from_gguf);
}

/* The floats go first, so that they are aligned. */
int dequantize(const request *r) {
    const size_t count = nbf_model_count(r->model);
    size_t converted = 0, copied = 0;
    check_conversion(r);
    nbf_writer *writer = begin_output(r, nbf_writer_create);
    for (size_t i = 0; i < count; i++) {
        const nbf_model_entry e = entry_of(r->model, i);
        next_entry(r, "dequantizing", i);
        if (e.problem && e.keep != NBF_KEEP_UNREAD) continue;
        const nbf_status status = write_f32(r, writer, i, e);
        if (status != NBF_OK) note_unread(i, status, failure.message, can_copy(r, i, &e));
        evict_after(r, e.bytes);
        converted += status == NBF_OK;
    }
    for (size_t i = 0; i < count; i++) {
        const nbf_model_entry e = entry_of(r->model, i);
        next_entry(r, "copying the other tensors", i);
        if (!(e.problem || is_unread(i)) || !can_copy(r, i, &e)) continue;
        copy_entry(r, i);
        copied++;
    }
    const int status = finish_output(r, false);
    printf("%s: %zu tensors in f32, and %zu of other types copied\n", printable(r->output).text,
           converted, copied);
    return status;
}
