/* Weights that stand for a stream of GGUF's blocks, which can be written and read in any pieces. */
#include <nibfold/convert.h>

#include "kernels/registry/registry.h"
#include "kernels/weights/pack.h"
#include "layout/formats/gguf_blocks.h"

/* No block has more values or bytes than the first, or more bytes in a grid than the second. */
enum { MOST_VALUES = NBF_SUPER_BLOCK, MOST_ENTRY_BYTES = MOST_VALUES / NBF_MIN_BLOCK };

/* One of the stream's blocks, taken apart. */
typedef struct fields {
    uint8_t codes[MOST_VALUES], entries[NBF_TABLE][MOST_ENTRY_BYTES];
} fields;

typedef enum direction { READ, WRITE } direction;

static void move_entries(const nbf_weights *w, nbf_part part, int64_t n, int64_t k, int values,
                         uint8_t *entries, direction way) {
    const nbf_grid *grid = nbf_grid_of(&w->tensor, part);
    const int bits = nbf_bits(grid->type);
    for (int64_t i = 0; i < values / grid->block[1]; i++) {
        void *lanes = (void *)nbf_block_start(w, part, n / NBF_PANEL, k / grid->block[1] + i);
        if (way == WRITE)
            nbf_set_bits(lanes, n % NBF_PANEL, bits, nbf_get_bits(entries, i, bits));
        else
            nbf_set_bits(entries, i, bits, nbf_get_bits(lanes, n % NBF_PANEL, bits));
    }
}

/* Between `block` and the stream's block of that index. */
static void move_block(const nbf_weights *w, int64_t index, uint8_t *block, direction way) {
    const nbf_gguf_type *g = nbf_find_gguf_type(w->ggml_type);
    const int64_t n = index * g->values / w->k, k = index * g->values % w->k;
    if (!g->decode) {
        uint8_t *value = (uint8_t *)nbf_panel_start(w, NBF_CODES, n / NBF_PANEL) +
                         (k * NBF_PANEL + n % NBF_PANEL) * g->bytes;
        memcpy(way == WRITE ? value : block, way == WRITE ? block : value, (size_t)g->bytes);
        return;
    }
    fields f = {.codes = {0}};
    void *const parts[NBF_TABLE] = {NULL, f.entries[1], f.entries[2], f.entries[3], f.entries[4]};
    if (way == WRITE) g->decode(block, f.codes, parts, 0);
    for (int at = 0; at < g->values; at += NBF_CHUNK) {
        if (way == WRITE)
            nbf_write_chunk(w, n, (k + at) / NBF_CHUNK, f.codes + at);
        else
            nbf_read_chunk(w, n, (k + at) / NBF_CHUNK, f.codes + at);
    }
    for (nbf_part part = NBF_SCALES; part < NBF_TABLE; part++)
        if (nbf_part_type(&w->tensor, part))
            move_entries(w, part, n, k, g->values, parts[part], way);
    if (way == READ) nbf_encode_gguf_block(w->ggml_type, block, f.codes, parts);
}

/* Between `data` and the stream's bytes from `offset` to `end`, a block at a time. */
static void move_bytes(const nbf_weights *w, int64_t offset, int64_t end, uint8_t *data,
                       direction way) {
    const int64_t size = nbf_find_gguf_type(w->ggml_type)->bytes;
    for (int64_t count = 0; offset < end; offset += count, data += count) {
        uint8_t block[MOST_VALUES], *piece = block + offset % size;
        count = nbf_min(end - offset, size - offset % size);
        if (way == READ || count < size) move_block(w, offset / size, block, READ);
        memcpy(way == WRITE ? piece : data, way == WRITE ? data : piece, (size_t)count);
        if (way == WRITE) move_block(w, offset / size, block, WRITE);
    }
}

static nbf_status check_piece(const nbf_weights *w, size_t offset, const void *data, size_t bytes,
                              nbf_error *error) {
    NBF_TRY(nbf_require(w, "weights", error));
    if (bytes) NBF_TRY(nbf_require(data, "the buffer", error));
    if (!w->from_gguf)
        return NBF_FAIL(error, NBF_INVALID,
                        "these weights are not from nbf_weights_pack_gguf or _create_gguf");
    const size_t all = (size_t)(w->n * w->row_bytes);
    if (offset <= all && bytes <= all - offset) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID,
                    "%zu bytes from byte %zu are not among the %zu of the blocks", bytes, offset,
                    all);
}

nbf_status nbf_weights_write_gguf(nbf_weights *weights, size_t offset, const void *data,
                                  size_t bytes, nbf_error *error) {
    NBF_TRY(check_piece(weights, offset, data, bytes, error));
    if (weights->blocks) {
        if (bytes) memcpy((uint8_t *)weights->blocks + offset, data, bytes);
        return NBF_OK;
    }
    const int64_t row = weights->row_bytes, all = weights->n * row, step = NBF_PANEL * row;
    nbf_gguf_packer *pack =
        nbf_gguf_kernels_of(nbf_find_kernels(NBF_ISA_BEST, nbf_cpu_features()))->pack;
    for (int64_t at = (int64_t)offset, end = at + (int64_t)bytes; at < end;) {
        const int64_t panel = at / step, panel_end = nbf_min(all, (panel + 1) * step);
        const uint8_t *from = (const uint8_t *)data + (at - (int64_t)offset);
        if (at % step == 0 && panel_end <= end)
            pack(&(nbf_gguf_panel){weights, panel, from, row, (panel_end - at) / row, 0});
        else
            move_bytes(weights, at, nbf_min(end, panel_end), (uint8_t *)from, WRITE);
        at = panel_end;
    }
    return NBF_OK;
}

nbf_status nbf_weights_read_gguf(const nbf_weights *weights, size_t offset, void *out, size_t bytes,
                                 nbf_error *error) {
    NBF_TRY(check_piece(weights, offset, out, bytes, error));
    if (weights->blocks && bytes)
        memcpy(out, weights->blocks + offset, bytes);
    else
        move_bytes(weights, (int64_t)offset, (int64_t)(offset + bytes), out, READ);
    return NBF_OK;
}

static int without_flag(int ggml_type) {
    return ggml_type < 0 ? ggml_type : ggml_type & ~NBF_GGUF_EXPANDED;
}

/* The blocks if they are kept, or else their tensor, with no buffer but a table. */
static nbf_status describe(int ggml_type, int64_t n, int64_t k, nbf_weights *source,
                           nbf_error *error) {
    NBF_TRY(nbf_describe_blocks(without_flag(ggml_type), n, k, source, error));
    if (source->ggml_type == ggml_type && nbf_find_gguf_type(ggml_type)->lattice) return NBF_OK;
    source->interleaved = source->in_place = false;
    return nbf_weights_measure(source, error);
}

static void mark(nbf_weights *w, const nbf_weights *source) {
    w->from_gguf = true;
    w->ggml_type = source->ggml_type;
    w->row_bytes = source->row_bytes;
}

nbf_status nbf_weights_packed_size_gguf(int ggml_type, int64_t n, int64_t k, size_t *bytes,
                                        nbf_error *error) {
    nbf_weights source;
    NBF_TRY(nbf_require(bytes, "bytes", error));
    NBF_TRY(describe(ggml_type, n, k, &source, error));
    return nbf_pack_size(&source, bytes, error);
}

/* Writes of less than a panel never reach the padding of N or K. */
static void clear_padding(const nbf_weights *w) {
    const int64_t last = (w->n - 1) / NBF_PANEL;
    for (nbf_part part = NBF_CODES; w->n % NBF_PANEL && part < NBF_TABLE; part++) {
        const int64_t bytes = w->merged_bytes && part > NBF_SCALES ? 0 : w->panel_bytes[part];
        memset((void *)nbf_panel_start(w, part, last), 0, (size_t)bytes);
    }
    const size_t used = nbf_stream_bytes(w->tensor.type, w->k * NBF_PANEL);
    for (int64_t panel = 0; w->k % NBF_CHUNK && panel <= last; panel++)
        memset((uint8_t *)nbf_panel_start(w, NBF_CODES, panel) + used, 0,
               (size_t)w->panel_bytes[NBF_CODES] - used);
}

nbf_status nbf_weights_create_gguf(int ggml_type, int64_t n, int64_t k, void *packed, size_t bytes,
                                   nbf_weights **out, nbf_error *error) {
    nbf_weights source;
    NBF_CLEAR_HANDLE(out, error);
    NBF_TRY(describe(ggml_type, n, k, &source, error));
    NBF_TRY(nbf_pack_into(&source, packed, bytes, error));
    NBF_TRY(nbf_weights_open(packed, bytes, out, error));
    mark(*out, &source);
    if (!source.in_place) clear_padding(*out);
    return NBF_OK;
}

nbf_status nbf_weights_pack_gguf(int ggml_type, int64_t n, int64_t k, const void *data,
                                 size_t bytes, nbf_weights **out, nbf_error *error) {
    NBF_CLEAR_HANDLE(out, error);
    nbf_tensor t;
    nbf_weights source;
    NBF_TRY(nbf_accept_gguf(without_flag(ggml_type), 2, (int64_t[]){n, k}, data, bytes, &t, error));
    NBF_TRY(describe(ggml_type, n, k, &source, error));
    source.tensor.data = t.data;
    NBF_TRY(nbf_pack_anew(&source, out, error));
    mark(*out, &source);
    return source.tensor.data ? NBF_OK : nbf_weights_write_gguf(*out, 0, data, bytes, error);
}
