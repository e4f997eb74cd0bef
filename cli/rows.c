/* Which kernel an entry gets. Only real weights can tell, but entries of one kind get the same, so
 * the smallest of them is packed and the rest of the file stays unread. */
#include "cli/rows.h"

typedef struct kind {
    struct kind *next;
    nbf_model_entry entry;
    nbf_matmul_plan plan;
} kind;

static kind *kinds;
static bool met_damage;

static bool alike(const nbf_model_entry *a, const nbf_model_entry *b) {
    return !b->problem && b->keep != NBF_KEEP_ORIENTATION && b->rank &&
           strcmp(a->format, b->format) == 0 && a->block == b->block &&
           a->orientation == b->orientation && k_of(a) == k_of(b);
}

static size_t smallest_alike(const request *r, size_t index) {
    nbf_model_entry best = entry_of(r->model, index);
    for (size_t i = index + 1; i < nbf_model_count(r->model); i++) {
        const nbf_model_entry e = entry_of(r->model, i);
        if (!alike(&best, &e) || e.bytes >= best.bytes) continue;
        best = e;
        index = i;
    }
    return index;
}

static nbf_matmul_plan plan_of(const request *r, size_t index) {
    const nbf_matmul_args args = {.size = sizeof args, .m = 1, .precision = NBF_PRECISION_INT8};
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    nbf_weights *weights = NULL;
    if (nbf_model_weights(r->model, index, &weights, &failure) == NBF_OK) {
        check(nbf_matmul_query(weights, &args, &plan, &failure));
    } else {
        complain("%s", failure.message);
        met_damage = true;
    }
    nbf_weights_destroy(weights);
    return plan;
}

/* The kernel that a readable entry gets for one row of int8 activations, until the next call. If
 * its data turns out to be damaged, this says so and gives "". */
static const char *kernel_of(const request *r, size_t index) {
    static nbf_matmul_plan own;
    const nbf_model_entry e = entry_of(r->model, index);
    if (e.packed) {
        own = plan_of(r, index);
        return own.kernel;
    }
    for (const kind *k = kinds; k; k = k->next)
        if (alike(&k->entry, &e)) return k->plan.kernel;
    kind *learned = allocate(1, sizeof *learned);
    *learned = (kind){kinds, e, plan_of(r, smallest_alike(r, index))};
    kinds = learned;
    return learned->plan.kernel;
}

bool forget_kernels(void) {
    for (kind *next; kinds; kinds = next) {
        next = kinds->next;
        free(kinds);
    }
    return !met_damage;
}

row row_of(const request *r, size_t index) {
    row out = {.entry = entry_of(r->model, index), .kernel = ""};
    const nbf_model_entry *e = &out.entry;
    const bool oriented = e->keep != NBF_KEEP_ORIENTATION, known = e->role && oriented;
    out.orientation = e->orientation == NBF_KN ? "[K,N]" : known ? "[N,K]" : NULL;
    out.bits = elements_of(e) ? 8 * (double)e->bytes / (double)elements_of(e) : 0;
    if (!e->problem && oriented && (is_multiplied(e) || is_quantized(e)))
        out.kernel = kernel_of(r, index);
    return out;
}
