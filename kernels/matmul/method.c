/* Which kernel takes a product, and how it wants x. */
#include "kernels/matmul/job.h"

const char *nbf_precision_name(nbf_precision precision) {
    static const char *const names[] = {[NBF_PRECISION_F32] = "f32",
                                        [NBF_PRECISION_INT16] = "int16",
                                        [NBF_PRECISION_INT8] = "int8"};
    return (size_t)precision < NBF_COUNT(names) ? names[precision] : NULL;
}

static int limbs_of(nbf_precision precision) {
    return precision == NBF_PRECISION_INT16 ? 2 : precision == NBF_PRECISION_INT8 ? 1 : 0;
}

static bool takes(const nbf_method *method, const nbf_weights *w, int64_t rows) {
    const nbf_kernel *kernel = method->kernel;
    return kernel->weights & w->class && kernel->arithmetic & method->arithmetic &&
           rows * limbs_of(method->precision) >= kernel->least_slots &&
           (!kernel->one_row || rows == 1) &&
           (!kernel->needs || !(kernel->needs & ~nbf_cpu_features()));
}

/* Sets the method's kernel, if there is one. */
static bool find_kernel(nbf_method *method, const nbf_job *job, const nbf_weights *w,
                        int64_t rows) {
    for (const nbf_kernels *kernels = job->kernels; kernels; kernels = kernels->base) {
        method->isa = kernels->isa;
        for (method->kernel = kernels->list; method->kernel->weights; method->kernel++)
            if (takes(method, w, rows)) return true;
    }
    return false;
}

/* A single token waits for memory, so it has no use for bf16. The scalar kernels take everything
 * else. */
nbf_method nbf_method_for(const nbf_job *job, const nbf_weights *w, int64_t rows) {
    const nbf_matmul_args *a = &job->args;
    const uint64_t allowed = a->precision == NBF_PRECISION_INT8 ? a->flags : 0;
    nbf_method method = {.precision = NBF_PRECISION_INT8, .arithmetic = NBF_IN_BF16};
    if (allowed & NBF_MATMUL_BF16 && w->tensor.type == NBF_BF16 && a->m > 1 &&
        find_kernel(&method, job, w, rows))
        return method;
    const bool super = allowed & NBF_MATMUL_SUPER_BLOCKS && w->super_type != NBF_NO_SUPER_TYPE;
    method.precision = w->class & NBF_CLASS_INTEGERS ? a->precision : NBF_PRECISION_F32;
    method.arithmetic = super ? NBF_IN_SUPER_BLOCKS : 1u << method.precision;
    find_kernel(&method, job, w, rows);
    return method;
}

nbf_activations nbf_activations_for(const nbf_job *job, const nbf_weights *w,
                                    const nbf_method *method) {
    nbf_activations x = {.layout = method->kernel->layout,
                         .limbs = limbs_of(method->precision),
                         .ordered = nbf_k_order(w) != NULL};
    x.layout->measure(&x, w, job->args.activation_block);
    x.row_bytes = nbf_round_up(x.row_bytes, NBF_SHARED_LINE / 2);
    return x;
}

bool nbf_same_activations(const nbf_activations *a, const nbf_activations *b) {
    return a->layout == b->layout && a->limbs == b->limbs && a->group == b->group &&
           a->fields == b->fields && a->ordered == b->ordered;
}
