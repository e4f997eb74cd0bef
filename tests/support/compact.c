#include "tests/support/compact.h"

static const int64_t blocks[] = {16, 32, 48, 64, 128, 256, 512, 0};

static nbf_type any_type(void) { return (nbf_type)(1 + random_below(LAST_TYPE)); }
static nbf_type integer_type(int i) { return (i % 2 ? signed_types : unsigned_types)[i / 2 % 8]; }
static nbf_type scale_type(void) {
    return random_below(2) ? PICK(float_types) : PICK(minifloat_types);
}

static nbf_grid along_k(nbf_type type, int64_t block) {
    return (nbf_grid){.type = type, .block = {1, block}};
}

static nbf_tensor matrix(nbf_type type, int64_t n, int64_t k) {
    return (nbf_tensor){.type = type, .rank = 2, .shape = {n, k}};
}

static void describe_offsets(nbf_tensor *t, int kind) {
    t->offset_kind = (nbf_offset_kind)kind;
    if (kind) t->offset = along_k(any_type(), t->scale.block[1]);
}

/* No scale, one level, or two. */
static void describe_scales(nbf_tensor *t, int levels) {
    if (levels > 0) t->scale = along_k(levels > 1 ? any_type() : scale_type(), PICK(blocks));
    if (levels > 1) t->super_scale = along_k(PICK(float_types), 256 * random_below(3));
}

static nbf_tensor filled(nbf_tensor t) {
    fill_tensor(&t);
    return t;
}

static nbf_tensor width_weight(int member, int64_t n, int64_t k) {
    nbf_tensor t = matrix(integer_type(member), n, k);
    t.scale = along_k(PICK(float_types), blocks[member / 16]);
    describe_offsets(&t, member % 3);
    return filled(t);
}

static nbf_tensor small_scale_weight(int member, int64_t n, int64_t k) {
    nbf_tensor t = matrix(integer_type((int)random_below(16)), n, k);
    t.scale = along_k(minifloat_types[member % 6], PICK(blocks));
    describe_offsets(&t, member / 6);
    return filled(t);
}

static nbf_tensor two_level_weight(int member, int64_t n, int64_t k) {
    const int64_t supers[] = {64, 256, 512, 0};
    nbf_tensor t = matrix(integer_type((int)random_below(16)), n, k);
    t.scale = along_k((nbf_type)(1 + member % LAST_TYPE), blocks[random_below(4)]);
    t.super_scale = along_k(PICK(float_types), supers[member % 4]);
    t.super_scale.block[0] = t.super_scale.block[1] != 0;
    describe_offsets(&t, member % 3);
    if (member % 3 && member % 7) t.super_offset = along_k(PICK(float_types), PICK(supers));
    if (member % 3 && member % 7 == 1) {
        t.scale.type = PICK(float_types);
        t.super_scale = (nbf_grid){0};
    }
    return filled(t);
}

/* The first entry is the lowest and the last is the highest. */
static nbf_tensor int_table_weight(int member, int64_t n, int64_t k) {
    const int ranges[][2] = {{-1, 2}, {-12, 12}, {0, 31}, {-16, 16}, {0, 127}, {-128, 127}};
    const float units[] = {1, 1, 0x1p-7f, 8};
    const int *range = ranges[member / 4 % 6], count = 2 << member % 4;
    const float unit = PICK(units);
    nbf_tensor t = matrix(unsigned_types[member % 4], n, k);
    t.table.type = unit == 1 ? NBF_I8 : PICK(float_types);
    describe_scales(&t, member % 3);
    fill_tensor(&t);
    for (int i = 0; i < count; i++) {
        const int64_t between = range[0] + random_below(range[1] - range[0]);
        const int64_t entry = i == 0 ? range[0] : i == count - 1 ? range[1] : between;
        set_element(t.table.type, (void *)t.table.data, i, unit * (float)entry);
    }
    return t;
}

static nbf_tensor e2m1_weight(int member, int64_t n, int64_t k) {
    nbf_tensor t = matrix(NBF_F4_E2M1, n, k);
    if (member < 6) t.scale = along_k(minifloat_types[member], member % 2 ? 32 : 16);
    if (member >= 6) describe_scales(&t, member % 3);
    return filled(t);
}

static nbf_tensor lookup_weight(int member, int64_t n, int64_t k) {
    const int64_t groups[][2] = {{0, 0},  {1, 0},  {3, 0},  {16, 0},
                                 {32, 0}, {0, 16}, {1, 48}, {16, 256}};
    const nbf_type bytes[] = {NBF_I8, NBF_U8};
    nbf_tensor t = matrix(member < 64 ? unsigned_types[member % 8] : NBF_F4_E2M1, n, k);
    describe_scales(&t, member < 64 ? member % 3 : 1);
    if (t.scale.type) describe_offsets(&t, member < 64 ? (int)random_below(3) : 1 + member % 2);
    if (member >= 64) return filled(t);
    /* With an offset, not even a single table of int8 runs in integers. */
    t.table.type = t.offset_kind ? PICK(bytes) : NBF_F32;
    if (member / 8 && member % 2) t.table.type = member % 4 == 1 ? NBF_F16 : NBF_BF16;
    memcpy(t.table.block, groups[member / 8], sizeof groups[0]);
    return filled(t);
}

static nbf_tensor fp8_weight(int member, int64_t n, int64_t k) {
    nbf_tensor t = matrix(member % 2 ? NBF_F8_E4M3 : NBF_F8_E5M2, n, k);
    describe_scales(&t, member % 3);
    if (member / 6 == 1) t.scale = (nbf_grid){.type = NBF_F32, .block = {128, 128}};
    if (t.scale.type && member >= 12) describe_offsets(&t, 1 + member / 18);
    return filled(t);
}

nbf_tensor super_weight(int member, int64_t n, int64_t k) {
    const nbf_super_type *f = &nbf_super_types[member];
    nbf_tensor t = matrix(f->type, n, nbf_round_up(k, NBF_SUPER_BLOCK));
    t.scale = along_k(f->scale_type, f->block);
    t.super_scale = along_k(NBF_F16, NBF_SUPER_BLOCK);
    if (f->offset_type) {
        t.offset_kind = NBF_OFFSET_ADDED;
        t.offset = along_k(f->offset_type, f->block);
        t.super_offset = t.super_scale;
    }
    if (!f->reach) return filled(t);
    const int count = nbf_code_count(f->type), highest = (int)nbf_min(f->reach, 127);
    t.table.type = member == NBF_IQ4_XS ? NBF_I8 : NBF_F32;
    fill_tensor(&t);
    const float unit = t.table.type == NBF_I8 ? 1 : 0.125f;
    for (int i = 1; unit < 1 && i < count - 1; i++)
        set_element(NBF_F32, (void *)t.table.data, i,
                    unit * (float)(random_below(2 * highest) - highest));
    set_element(t.table.type, (void *)t.table.data, 0, unit * (float)-f->reach);
    set_element(t.table.type, (void *)t.table.data, count - 1, unit * (float)highest);
    return t;
}

const weight_family families[FAMILIES] = {
    [WIDTHS] = {"widths", 16 * 8, true, width_weight},
    [SMALL_SCALES] = {"minifloat scales", 6 * 3, true, small_scale_weight},
    [TWO_LEVELS] = {"two levels", 2 * LAST_TYPE, true, two_level_weight},
    [INT_TABLES] = {"integer tables", 2 * 4 * 6, true, int_table_weight},
    [E2M1] = {"e2m1", 6 + 3, true, e2m1_weight},
    [LOOKUPS] = {"other tables", 8 * 8 + 2, false, lookup_weight},
    [FP8] = {"fp8", 6 * 4, false, fp8_weight},
    [SUPERS] = {"super-blocks", NBF_NO_SUPER_TYPE, true, super_weight},
};

void for_each_member(void (*test)(const weight_family *f, int member), int step) {
    for (const weight_family *f = families; f < families + FAMILIES; f++) {
        for (int member = 0; member < f->members; member += f->members < 10 ? 1 : step) {
            test(f, member);
            release_scratch();
        }
    }
}

int64_t any_block(int64_t length) { return random_below(length + 2); }

int64_t even_block(int64_t length) {
    int64_t block = 1 + random_below(length);
    while (length % block) block--;
    return random_below(4) ? block : 0;
}

static nbf_grid any_grid(const nbf_tensor *t, nbf_type type, int64_t (*block)(int64_t length)) {
    nbf_grid grid = {.type = type};
    for (int axis = 0; axis < t->rank; axis++) grid.block[axis] = block(t->shape[axis]);
    return grid;
}

static void describe_table(nbf_tensor *t, int64_t (*block)(int64_t length)) {
    t->type = PICK(unsigned_types);
    t->table = any_grid(t, (nbf_type)(NBF_F32 + random_below(5)), block);
    if (!random_below(3)) t->table = (nbf_grid){.type = t->table.type};
    const int axis = (int)random_below(t->rank), length = 2 + (int)random_below(3);
    if (t->shape[axis] % length) return;
    t->vector_axis = axis;
    t->vector_length = length;
    t->table.block[axis] = length * block(t->shape[axis] / length);
}

void fill_compact(nbf_tensor *t, int64_t (*block)(int64_t length)) {
    t->type = (nbf_type)(NBF_I8 + random_below(LAST_TYPE - NBF_BF16));
    if (random_below(2)) describe_table(t, block);
    if (random_below(2) || !(t->table.type || is_minifloat(t->type))) {
        if (!random_below(3)) t->super_scale = any_grid(t, PICK(float_types), block);
        t->scale = any_grid(t, t->super_scale.type ? any_type() : scale_type(), block);
        t->offset_kind = (nbf_offset_kind)random_below(3);
    }
    if (t->offset_kind) t->offset = any_grid(t, any_type(), block);
    if (t->offset_kind && !random_below(3)) t->super_offset = any_grid(t, PICK(float_types), block);
    fill_tensor(t);
}

const char *description_of(const nbf_tensor *t) {
    static char text[320];
    const char *const names[] = {"scale", t->offset_kind == NBF_OFFSET_ADDED ? "plus" : "minus",
                                 "super_scale", "super_offset", "table"};
    const nbf_grid *grids[] = GRIDS_OF(t);
    snprintf(text, sizeof text, "%s %.60s, vectors of %d on %d%s", nbf_type_name(t->type),
             nbf_format_list(t->shape, t->rank).text, t->vector_length, t->vector_axis,
             t->order ? ", out of order" : "");
    for (size_t i = 0; i < NBF_COUNT(grids); i++)
        if (grids[i]->type)
            snprintf(text + strlen(text), sizeof text - strlen(text), ", %s %s %s", names[i],
                     nbf_type_name(grids[i]->type), nbf_format_list(grids[i]->block, t->rank).text);
    return text;
}
