/* How weights are described once interleaved, and the places of their planes. */
#include <nibfold/convert.h>

#include "kernels/weights/format.h"
#include "kernels/weights/weights.h"

/* The run of K along which a grid is constant; 0 for a whole row. */
static int64_t run_length(const nbf_grid *grid, const nbf_weights *source) {
    const int64_t block = grid->block[source->k_axis];
    return block == source->k ? 0 : block;
}

/* Kernels read entries of 4, 8, 16 or 32 bits, and no table of their own. */
static nbf_type entry_type(nbf_type type) {
    return nbf_bits(type) % 4 || nbf_traits_of(type)->table ? nbf_wide_type(type) : type;
}

static bool has_kernels(const nbf_weights *source) {
    const nbf_tensor *t = &source->tensor;
    /* Lanes index the tables with 32 bits. */
    if (t->table.type)
        return !t->vector_length && run_length(&t->table, source) % NBF_MIN_BLOCK == 0 &&
               nbf_grid_count(&t->table, t) * nbf_code_count(t->type) <= INT32_MAX;
    return !nbf_lies_as_floats(t) || nbf_is_float(t->type) || t->type == NBF_F8_E4M3 ||
           t->type == NBF_F8_E5M2;
}

bool nbf_describe_interleaved(const nbf_weights *source, nbf_tensor *out) {
    const nbf_tensor *t = &source->tensor;
    int64_t run = 0;
    for (nbf_part part = NBF_SCALES; part < NBF_TABLE; part++)
        run = nbf_common_divisor(run, run_length(nbf_grid_of(t, part), source));
    if (run % NBF_MIN_BLOCK || !has_kernels(source)) return false;

    *out = *t;
    out->shape[0] = source->n;
    out->shape[1] = source->k;
    out->order_axis = nbf_k_order(source) ? 1 : 0;
    for (nbf_part part = NBF_SCALES; part < NBF_ORDER; part++) {
        const nbf_grid *from = nbf_grid_of(t, part);
        nbf_grid *grid = nbf_edit_grid(out, part);
        if (!grid->type) continue;
        grid->type = part == NBF_TABLE ? NBF_F32 : entry_type(grid->type);
        grid->block[0] = part == NBF_TABLE ? from->block[1 - source->k_axis] : 1;
        grid->block[1] = part > NBF_OFFSETS ? from->block[source->k_axis] : run ? run : source->k;
        grid->bytes =
            nbf_stream_bytes(grid->type, nbf_grid_count(grid, out) * nbf_entry_length(t, part));
    }
    return true;
}

static int64_t panel_bytes(const nbf_weights *w, nbf_part part) {
    const nbf_type type = nbf_part_type(&w->tensor, part);
    if (!type) return 0;
    const int64_t length = part == NBF_CODES
                               ? nbf_round_up(w->k, NBF_CHUNK)
                               : nbf_grid_length(nbf_grid_of(&w->tensor, part), &w->tensor, 1);
    return length * (int64_t)nbf_stream_bytes(type, NBF_PANEL);
}

static bool grids_merge(const nbf_weights *w) {
    for (nbf_part part = NBF_SCALES; part < NBF_TABLE; part++) {
        const nbf_grid *grid = nbf_grid_of(&w->tensor, part);
        if (grid->type && NBF_SUPER_BLOCK % grid->block[1]) return false;
    }
    return w->tensor.super_scale.type && w->k % NBF_SUPER_BLOCK == 0;
}

/* Once the planes have their places: the other grids move into that of the scales. */
static void merge_grids(nbf_weights *w) {
    const int64_t super_blocks = w->k / NBF_SUPER_BLOCK, all = w->panel_bytes[NBF_SCALES];
    for (nbf_part part = NBF_SCALES; part < NBF_TABLE; part++) {
        w->first_panel[part] = w->plane_start[NBF_SCALES] + w->merged_bytes;
        w->merged_bytes += panel_bytes(w, part) / super_blocks;
        w->panel_bytes[part] = all;
    }
}

nbf_status nbf_weights_measure(nbf_weights *w, nbf_error *error) {
    const nbf_tensor *t = &w->tensor;
    w->k = t->shape[w->k_axis];
    w->features = w->n = t->shape[1 - w->k_axis];
    const bool merged = w->interleaved && grids_merge(w);
    for (nbf_part part = NBF_CODES; w->interleaved && part < NBF_TABLE; part++)
        w->panel_bytes[merged && part != NBF_CODES ? NBF_SCALES : part] += panel_bytes(w, part);

    w->plane_start[0] = nbf_header_bytes(t);
    for (nbf_part part = NBF_CODES; part < NBF_PARTS; part++) {
        int64_t bytes = (int64_t)nbf_part_bytes(t, part);
        if (w->interleaved && part < NBF_TABLE) {
            w->first_panel[part] = w->plane_start[part];
            if (!nbf_multiply_sizes(w->panel_bytes[part], nbf_ceil_div(w->n, NBF_PANEL), &bytes))
                return NBF_FAIL(error, NBF_INVALID,
                                "packing shape %s overflows: the limit is 2^56 bytes",
                                NBF_SHAPE_TEXT(t));
        }
        w->plane_start[part + 1] = w->plane_start[part] + nbf_round_up(bytes, NBF_ALIGNMENT);
    }
    if (merged) merge_grids(w);
    return NBF_OK;
}

nbf_status nbf_describe_blocks(int ggml_type, int64_t n, int64_t k, nbf_weights *w,
                               nbf_error *error) {
    size_t bytes = 0;
    *w = (nbf_weights){.tensor = NBF_INIT(nbf_tensor),
                       .interleaved = true,
                       .k_axis = 1,
                       .n = n,
                       .k = k,
                       .features = n,
                       .plane_start = {second_header_bytes(0)},
                       .ggml_type = ggml_type,
                       .in_place = true};
    NBF_TRY(nbf_describe_gguf(ggml_type, 2, (int64_t[]){n, k}, &w->tensor, error));
    NBF_TRY(nbf_gguf_size(ggml_type, 2, w->tensor.shape, &bytes, error));
    w->row_bytes = (int64_t)bytes / n;
    for (nbf_part part = NBF_SCALES; part <= NBF_PARTS; part++)
        w->plane_start[part] = w->plane_start[0] + nbf_round_up((int64_t)bytes, NBF_ALIGNMENT);
    return NBF_OK;
}

/* Tables lie row by row and not in panels, so only one that serves whole rows can be kept. */
int64_t nbf_stretch_length(const nbf_weights *w, int64_t least) {
    int64_t length = NBF_SUPER_BLOCK;
    for (nbf_part part = NBF_SCALES; part <= NBF_TABLE; part++) {
        const int64_t run = run_length(nbf_grid_of(&w->tensor, part), w);
        if (!run) continue;
        const int64_t factor = run / nbf_common_divisor(length, run);
        if (part == NBF_TABLE || factor > w->k / length) return w->k;
        length *= factor;
    }
    return nbf_round_up(nbf_max(1, least), length);
}

nbf_weights nbf_stretch_of(const nbf_weights *w, int64_t first, int64_t count) {
    nbf_weights stretch = *w;
    stretch.k = stretch.tensor.shape[1] = count;
    stretch.first_panel[NBF_CODES] += (int64_t)nbf_stream_bytes(w->tensor.type, first * NBF_PANEL);
    for (nbf_part part = NBF_SCALES; part <= NBF_TABLE; part++) {
        int64_t *block = &nbf_edit_grid(&stretch.tensor, part)->block[1];
        if (*block == w->k)
            *block = count;
        else if (*block && part < NBF_TABLE)
            stretch.first_panel[part] = nbf_block_start(w, part, 0, first / *block) - w->packed;
    }
    return stretch;
}
