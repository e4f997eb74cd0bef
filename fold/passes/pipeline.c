/* The passes by name, and the order in which they run. */
#include "fold/passes/pass.h"

static const struct {
    const char *name;
    pass_fn *run;
} passes_by_id[] = {
    [NBF_PASS_FOLD_DENSE] = {"fold-dense", nbf_fold_dense},
    [NBF_PASS_FOLD_QUANTIZED] = {"fold-quantized", nbf_fold_quantized},
    [NBF_PASS_TRANSPOSE_FLAG] = {"transpose-flag", nbf_transpose_flag},
    [NBF_PASS_MATMUL_BIAS] = {"matmul-bias", nbf_matmul_bias},
    [NBF_PASS_LINEAR_BIAS] = {"linear-bias", nbf_linear_bias},
    [NBF_PASS_DEAD_CODE] = {"dead-code", nbf_dead_code},
    [NBF_PASS_MERGE_DUPLICATES] = {"merge-duplicates", nbf_merge_duplicates},
    [NBF_PASS_ORIENT_NK] = {"orient-nk", nbf_orient},
    [NBF_PASS_ORIENT_KN] = {"orient-kn", nbf_orient},
};

static const nbf_pass pipeline[] = {NBF_PASS_MERGE_DUPLICATES, NBF_PASS_FOLD_DENSE,
                                    NBF_PASS_FOLD_QUANTIZED,   NBF_PASS_TRANSPOSE_FLAG,
                                    NBF_PASS_MATMUL_BIAS,      NBF_PASS_LINEAR_BIAS,
                                    NBF_PASS_DEAD_CODE};

const char *nbf_pass_name(nbf_pass id) {
    return (size_t)id < NBF_COUNT(passes_by_id) ? passes_by_id[id].name : NULL;
}

static nbf_status run_pass(pass *p, nbf_pass id) {
    p->id = id;
    nbf_count_uses(p->graph);
    const nbf_float_mode host = nbf_float_mode_enter();
    const nbf_status status = passes_by_id[id].run(p);
    nbf_float_mode_leave(host);
    return status;
}

/* A rewrite can leave a weight with one user, and so open the way for an earlier pass. What was
 * declined in such a round may go through later, so only the last round's declines are kept,
 * along with those about nodes that are gone. */
static nbf_status run_default(pass *p) {
    p->graph->frees_dead = p->fuses_biases = true;
    do {
        nbf_drop_findings(p->graph, true);
        p->rewrites = 0;
        for (size_t i = 0; i < NBF_COUNT(pipeline); i++) NBF_TRY(run_pass(p, pipeline[i]));
    } while (p->rewrites);
    return NBF_OK;
}

static nbf_status run_listed(pass *p, const nbf_pass *passes, size_t count) {
    size_t swept = count;
    while (swept && passes[swept - 1] != NBF_PASS_DEAD_CODE) swept--;
    for (size_t i = 0; i < count; i++) p->fuses_biases |= passes[i] == NBF_PASS_MATMUL_BIAS;
    for (size_t i = 0; i < count; i++) {
        p->graph->frees_dead = i < swept;
        NBF_TRY(run_pass(p, passes[i]));
    }
    return NBF_OK;
}

nbf_status nbf_graph_optimize(nbf_graph *graph, const nbf_pass *passes, size_t count,
                              nbf_error *error) {
    NBF_TRY(nbf_require(graph, "graph", error));
    if (!graph->outputs.count)
        return NBF_FAIL(error, NBF_INVALID, "the graph has no outputs, so all of it is dead");
    for (size_t i = 0; passes && i < count; i++)
        if (!nbf_pass_name(passes[i]))
            return NBF_FAIL(error, NBF_INVALID, "passes[%zu]: %d is not a pass", i, (int)passes[i]);
    pass p = {.graph = graph, .error = error};
    nbf_drop_findings(graph, false);
    const nbf_status status = passes ? run_listed(&p, passes, count) : run_default(&p);
    if (status != NBF_OK && graph->frees_dead) nbf_remove_dead(graph);
    graph->frees_dead = false;
    return status;
}
