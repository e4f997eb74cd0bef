/* Which kernels can take a weight. */
#include "kernels/weights/weights.h"

#include <math.h>

static bool fills_words(const nbf_grid *grid, const nbf_weights *w) {
    const int64_t block = grid->block[1];
    return !grid->type || block == w->k ||
           (!(block & (block - 1)) && block * nbf_bits(w->tensor.type) >= 32);
}

static nbf_weights_class class_as_it_lies(const nbf_weights *w) {
    const nbf_tensor *t = &w->tensor;
    if (nbf_is_compact(t) || t->shape[1] * nbf_bits(t->type) % 8) return NBF_CLASS_IRREGULAR;
    if (w->k_axis == 0 || !nbf_is_quantized(t)) return NBF_CLASS_REGULAR;
    return fills_words(&t->scale, w) && fills_words(&t->offset, w) ? NBF_CLASS_WORDS
                                                                   : NBF_CLASS_IRREGULAR;
}

static bool count_in_units(const float *values, int count, float unit, nbf_int_table *table) {
    *table = (nbf_int_table){.unit = unit};
    for (int i = 0; i < NBF_LINE; i++) {
        const float value = values[i % count], units = value / unit;
        if (!(units >= -128 && units <= 127) || (float)(int)units * unit != value) return false;
        table->values[i] = (int8_t)units;
        table->lowest = (int)nbf_min(table->lowest, table->values[i]);
        table->highest = (int)nbf_max(table->highest, table->values[i]);
    }
    return true;
}

/* Takes the largest unit that fits. A wider range of them could push scales out of f32's. */
NBF_NOINLINE static bool find_int_table(const nbf_tensor *t, nbf_int_table *out) {
    enum { MOST_ENTRIES = 16, MOST_EXPONENT = 24 };
    const int count = nbf_code_count(t->type);
    if (!nbf_has_table(t) || count > MOST_ENTRIES || t->offset_kind != NBF_OFFSET_NONE ||
        (t->table.type && nbf_grid_count(&t->table, t) > 1))
        return false;
    float values[MOST_ENTRIES];
    nbf_widen(values, t->table.type ? t->table.type : NBF_F32,
              t->table.type ? t->table.data : nbf_traits_of(t->type)->table, 0, count);
    for (int exponent = MOST_EXPONENT; exponent >= -MOST_EXPONENT; exponent--) {
        nbf_int_table table;
        if (!count_in_units(values, count, ldexpf(1, exponent), &table)) continue;
        *out = table;
        return true;
    }
    return false;
}

static nbf_weights_class interleaved_class(nbf_weights *w) {
    const nbf_tensor *t = &w->tensor;
    if (!nbf_is_quantized(t)) return NBF_CLASS_DENSE;
    if (!nbf_is_compact(t)) return NBF_CLASS_CODES;
    if (nbf_is_integer(t->type) && !t->table.type) return NBF_CLASS_FIELDS;
    if (t->table.type && w->in_place && !w->blocks) return NBF_CLASS_LOOKUP; /* it may change */
    const nbf_float_mode host = nbf_float_mode_enter();
    const bool integers = find_int_table(t, &w->int_table);
    nbf_float_mode_leave(host);
    return integers ? NBF_CLASS_INT_TABLE : NBF_CLASS_LOOKUP;
}

static bool spans_super_blocks(const nbf_grid *super) {
    return super->type == NBF_F16 && super->block[1] == NBF_SUPER_BLOCK;
}

static bool has_type(const nbf_weights *w, const nbf_super_type *type) {
    const nbf_tensor *t = &w->tensor;
    return w->class == (type->reach ? NBF_CLASS_INT_TABLE : NBF_CLASS_FIELDS) &&
           nbf_max(-w->int_table.lowest, w->int_table.highest) <= type->reach &&
           w->k % NBF_SUPER_BLOCK == 0 && t->type == type->type &&
           t->scale.type == type->scale_type && t->scale.block[1] == type->block &&
           spans_super_blocks(&t->super_scale) && t->offset.type == type->offset_type &&
           (!t->offset.type ||
            (t->offset_kind == NBF_OFFSET_ADDED && spans_super_blocks(&t->super_offset)));
}

void nbf_weights_classify(nbf_weights *w) {
    w->int_table.unit = 1;
    w->class = w->interleaved ? interleaved_class(w) : class_as_it_lies(w);
    w->super_type = 0;
    while (w->super_type < NBF_NO_SUPER_TYPE && !has_type(w, &nbf_super_types[w->super_type]))
        w->super_type++;
}
