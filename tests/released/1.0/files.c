/* io.h: entries, tensors and weights from files look as they did, before and after packing. */
#include "tests/released/1.0/parts.h"

#include <stdlib.h>
#include <unistd.h>

static void put_number(FILE *file, uint64_t value, size_t bytes) {
    CHECK(fwrite(&value, bytes, 1, file) == 1);
}

/* Version 3, with one tensor and no metadata. */
static void write_gguf(const char *path, const gguf_sample *s) {
    static const char name[] = "blk.0.ffn_up.weight";
    size_t bytes = 0;
    const uint8_t *blocks = gguf_blocks(s, &bytes);
    FILE *file = fopen(path, "wb");
    CHECK(file && fputs("GGUF", file) >= 0);
    put_number(file, 3, 4);
    put_number(file, 1, 8);
    put_number(file, 0, 8);
    put_number(file, strlen(name), 8);
    CHECK(fputs(name, file) >= 0);
    put_number(file, 2, 4);
    put_number(file, GGUF_K, 8);
    put_number(file, GGUF_N, 8);
    put_number(file, (uint64_t)s->ggml_type, 4);
    put_number(file, 0, 8);
    for (long at = ftell(file); at % 32; at++) put_number(file, 0, 1);
    CHECK(fwrite(blocks, bytes, 1, file) == 1 && fclose(file) == 0);
}

/* Checks the file's one entry, and packs it into `output` unless that is NULL. */
static void check_file(const char *path, const gguf_sample *s, const char *output) {
    nbf_model *model = NULL;
    nbf_model_entry *e = NEW(nbf_model_entry);
    OK(nbf_model_open(path, NEW(nbf_model_options), &model, error));
    OK(nbf_model_describe(model, 0, e, error));
    CHECK(e->status == NBF_OK && e->role == NBF_ROLE_LINEAR && e->packed == !output);
    CHECK(e->type == s->was.type && e->block == s->was.block);
    CHECK(e->packed || (strcmp(e->format, s->name) == 0 && e->bytes % s->block_bytes == 0));

    nbf_tensor *t = NEW(nbf_tensor);
    OK(nbf_model_tensor(model, 0, t, error));
    check_gguf_tensor(s, t);
    nbf_tensor_release(t);

    nbf_weights *w = NULL;
    OK(nbf_model_weights(model, 0, &w, error));
    check_gguf_weights(s, w);
    if (output) {
        nbf_writer *writer = NULL;
        OK(nbf_writer_create(output, &writer, error));
        OK(nbf_writer_add_weights(writer, e, w, error));
        OK(nbf_writer_commit(writer, error));
        nbf_writer_destroy(writer);
    }
    nbf_weights_destroy(w);
    nbf_model_destroy(model);
    CHECK(remove(path) == 0);
}

static void add_array(nbf_writer *writer, const char *name, const nbf_buffer *b, int64_t rows) {
    const int64_t columns = (int64_t)b->bytes / rows / (b->type ? 2 : 4);
    OK(nbf_writer_add_array(writer,
                            NEW_WITH(nbf_model_entry, .name = name,
                                     .format = b->type ? "F16" : "U32", .rank = 2,
                                     .shape = {rows, columns}, .array = b->data, .bytes = b->bytes),
                            error));
}

static void write_mlx(const nbf_foreign *f) {
    FILE *config = fopen("config.json", "w");
    CHECK(config);
    fprintf(config, "{\"quantization\": {\"group_size\": 32, \"bits\": %d}}", f->bits);
    CHECK(fclose(config) == 0);
    nbf_writer *writer = NULL;
    OK(nbf_writer_create("model.safetensors", &writer, error));
    add_array(writer, "up_proj.weight", &f->codes, f->n);
    add_array(writer, "up_proj.scales", &f->scales, f->n);
    add_array(writer, "up_proj.biases", &f->offsets, f->n);
    OK(nbf_writer_commit(writer, error));
    nbf_writer_destroy(writer);
}

/* A checkpoint's entry is widened as nbf_import widens its buffers. */
static void check_mlx(int bits) {
    const nbf_foreign *f = foreign_sample(NBF_SCHEME_MLX, bits);
    nbf_tensor *imported = NEW(nbf_tensor), *read = NEW(nbf_tensor), *unpacked = NEW(nbf_tensor);
    nbf_model_entry *e = NEW(nbf_model_entry);
    nbf_model *model = NULL;
    nbf_weights *w = NULL;
    write_mlx(f);
    OK(nbf_import(f, imported, error));
    OK(nbf_model_open("model.safetensors", NULL, &model, error));
    OK(nbf_model_describe(model, 0, e, error));
    OK(nbf_model_tensor(model, 0, read, error));
    OK(nbf_model_weights(model, 0, &w, error));
    OK(nbf_weights_unpack(w, NBF_NK, unpacked, error));
    CHECK(e->type == imported->type && e->block == f->block);
    CHECK_DIGEST(tensor_digest(read), tensor_digest(imported));
    CHECK_DIGEST(tensor_digest(unpacked), tensor_digest(imported));
    nbf_tensor_release(unpacked);
    nbf_tensor_release(read);
    nbf_tensor_release(imported);
    nbf_weights_destroy(w);
    nbf_model_destroy(model);
    CHECK(remove("model.safetensors") == 0 && remove("config.json") == 0);
}

void use_files(void) {
    char folder[] = "released-XXXXXX";
    CHECK(mkdtemp(folder) && chdir(folder) == 0);
    for (const gguf_sample *s = gguf_samples; s < gguf_samples + GGUF_SAMPLES; s++) {
        subject = s->name;
        write_gguf("model.gguf", s);
        check_file("model.gguf", s, "packed.safetensors");
        check_file("packed.safetensors", s, NULL);
    }
    subject = "MLX checkpoints";
    for (int bits = 2; bits <= 6; bits++) check_mlx(bits);
    CHECK(chdir("..") == 0 && rmdir(folder) == 0);
}
