/* How the back end's buffers keep weights. */
#include "tests/integrations/llama.cpp/support.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static void assert_holds(const tensor *t, const uint8_t *expected) {
    uint8_t *back = malloc(ggml_nbytes(t));
    ggml_backend_tensor_get(t, back, 0, ggml_nbytes(t));
    assert_memory_equal(back, expected, ggml_nbytes(t));
    free(back);
}

static void check_pieces(enum ggml_type type) {
    context *ctx = new_context();
    tensor *w = ggml_new_tensor_3d(ctx, type, 512, 35, 3);
    tensor *rows = ggml_view_2d(ctx, w, 512, 20, w->nb[1], 30 * w->nb[1]);
    const tensor *next = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 4);
    ggml_backend_buffer_t buffer = allocate_weights(ctx, packed_type);
    ggml_backend_buffer_clear(buffer, 0);
    uint8_t *bytes = made_up(w, 1), *others = made_up(rows, 2), *zeros = calloc(1, ggml_nbytes(w));
    assert_holds(w, zeros);

    for (size_t end = ggml_nbytes(w), piece = 1; end > 0; end -= piece) {
        piece = 3 * piece < end ? 3 * piece : end;
        ggml_backend_tensor_set(w, bytes + end - piece, end - piece, piece);
    }
    assert_holds(w, bytes);
    assert_holds(rows, bytes + rows->view_offs);

    ggml_backend_tensor_set(rows, others, 0, ggml_nbytes(rows));
    memcpy(bytes + rows->view_offs, others, ggml_nbytes(rows));
    ggml_backend_tensor_memset(rows, 0, 7, 1000);
    memset(bytes + rows->view_offs + 7, 0, 1000);
    assert_holds(w, bytes);
    assert_holds(next, zeros);
    free(bytes);
    free(others);
    free(zeros);
    ggml_backend_buffer_free(buffer);
    ggml_free(ctx);
}

static void weights_arrive_in_pieces_and_are_read_back(UNUSED_STATE) {
    int types = 0;
    for (enum ggml_type type = GGML_TYPE_F32; type < GGML_TYPE_COUNT; type++) {
        if (ggml_blck_size(type) == 0 || !wants_type(type)) continue;
        check_pieces(type);
        types++;
    }
    assert_true(types >= 22);
    check_pieces(GGML_TYPE_F32);
}

/* Large enough for several threads and pieces. The private mapping has one page that is changed. */
static void a_mapped_file_is_let_go_and_no_source_is_harmed(UNUSED_STATE) {
    context *ctx = new_context();
    tensor *w = ggml_new_tensor_2d(ctx, GGML_TYPE_Q8_0, 2048, 5001);
    ggml_backend_buffer_t buffer = allocate_weights(ctx, packed_type);
    const size_t size = ggml_nbytes(w);
    uint8_t *bytes = made_up(w, 1), *copy = made_up(w, 1);
    ggml_backend_tensor_set(w, copy, 0, size);
    assert_memory_equal(copy, bytes, size);
    assert_holds(w, bytes);

    FILE *file = tmpfile();
    if (!file) abort();
    assert_true(fwrite(bytes, 1, size, file) == size && fflush(file) == 0);
    uint8_t *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fileno(file), 0);
    assert_memory_equal(mapped, bytes, size);
    mapped[size / 2] = ++bytes[size / 2];
    const size_t before = bytes_of("RssFile") + bytes_of("RssShmem");
    ggml_backend_tensor_set(w, mapped, 0, size);
    assert_true(bytes_of("RssFile") + bytes_of("RssShmem") < before - size / 2);
    assert_memory_equal(mapped, bytes, size);
    assert_holds(w, bytes);

    munmap(mapped, size);
    fclose(file);
    free(bytes);
    free(copy);
    ggml_backend_buffer_free(buffer);
    ggml_free(ctx);
}

/* It fits the usual limit of 8 MB. */
static void a_locked_file_hands_its_lock_to_the_packed_weights(UNUSED_STATE) {
    context *ctx = new_context();
    tensor *w = ggml_new_tensor_2d(ctx, GGML_TYPE_Q8_0, 2048, 1024);
    ggml_backend_buffer_t buffer = allocate_weights(ctx, packed_type);
    const size_t size = ggml_nbytes(w);
    FILE *file = tmpfile();
    if (!file) abort();
    assert_int_equal(ftruncate(fileno(file), (off_t)size + 4096), 0);
    uint8_t *mapped = mmap(NULL, size + 4096, PROT_READ, MAP_SHARED, fileno(file), 0);
    assert_int_equal(mlock(mapped, size + 4096), 0);
    const size_t before = bytes_of("RssFile") + bytes_of("RssShmem");
    ggml_backend_tensor_set(w, mapped, 0, size);
    assert_true(bytes_of("RssFile") + bytes_of("RssShmem") < before - size / 2);
    assert_in_range(bytes_of("VmLck"), size, size + size / 10);
    munmap(mapped, size + 4096);
    fclose(file);
    ggml_backend_buffer_free(buffer);
    ggml_free(ctx);
}

static void too_large_a_buffer_is_an_error(UNUSED_STATE) {
    assert_null(ggml_backend_buft_alloc_buffer(packed_type, SIZE_MAX / 4));
    assert_non_null(strstr(last_error, "out of memory"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_arrive_in_pieces_and_are_read_back),
        cmocka_unit_test(a_mapped_file_is_let_go_and_no_source_is_harmed),
        cmocka_unit_test(a_locked_file_hands_its_lock_to_the_packed_weights),
        cmocka_unit_test(too_large_a_buffer_is_an_error)};
    return cmocka_run_group_tests(tests, load_backend, NULL);
}
