/* What a runtime needs, from one packed file: hyperparameters, the tokenizer and weights.
 * Usage: read_model MODEL TOKEN. It prints the logit of that token's embedding for itself. */
#include <nibfold/nibfold.h>

#include <stdio.h>
#include <stdlib.h>

static nbf_error error = NBF_INIT(nbf_error);

static void check(nbf_status status) {
    if (status == NBF_OK) return;
    fprintf(stderr, "read_model: %s\n", error.message);
    exit(1);
}

static const nbf_metadata *find(const nbf_metadata *in, const char *path, nbf_metadata_kind kind) {
    const nbf_metadata *value = NULL;
    check(nbf_metadata_find(in, path, kind, &value, &error));
    return value;
}

/* The embedding is tied, so one packed copy serves both the lookup and the output layer. */
static float own_logit(const nbf_weights *embedding, int64_t token) {
    nbf_weights_info info = NBF_INIT(nbf_weights_info);
    nbf_matmul_args args = {.size = sizeof args, .m = 1};
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    check(nbf_weights_describe(embedding, &info, &error));
    check(nbf_matmul_query(embedding, &args, &plan, &error));
    float *x = calloc((size_t)(info.k + info.n), sizeof *x);
    if (!x) abort();
    float *logits = x + info.k;
    args.x = x;
    args.y = logits;
    args.workspace = malloc(plan.workspace_bytes);
    args.workspace_bytes = plan.workspace_bytes;
    check(
        nbf_weights_read_rows(embedding, token, 1, NBF_F32, x, (size_t)info.k * sizeof *x, &error));
    check(nbf_matmul(embedding, &args, &error));
    const float logit = logits[token];
    free(args.workspace);
    free(x);
    return logit;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: read_model MODEL TOKEN\n", stderr);
        return 2;
    }
    nbf_model *model = NULL;
    nbf_metadata *config = NULL, *tokenizer = NULL;
    check(nbf_model_open(argv[1], NULL, &model, &error));
    check(nbf_model_metadata(model, NULL, &config, &error));
    printf("%s: %lld layers of width %lld, epsilon %g\n",
           find(config, "model_type", NBF_METADATA_STRING)->text,
           (long long)find(config, "num_hidden_layers", NBF_METADATA_INTEGER)->integer,
           (long long)find(config, "hidden_size", NBF_METADATA_INTEGER)->integer,
           find(config, "rms_norm_eps", NBF_METADATA_REAL)->real);

    check(nbf_model_metadata(model, "tokenizer.json", &tokenizer, &error));
    const nbf_metadata *vocabulary = find(tokenizer, "model.vocab", NBF_METADATA_OBJECT);
    const int64_t token = find(vocabulary, argv[2], NBF_METADATA_INTEGER)->integer;
    printf("%zu tokens and %zu merges; \"%s\" is token %lld\n", vocabulary->count,
           find(tokenizer, "model.merges", NBF_METADATA_ARRAY)->count, argv[2], (long long)token);

    size_t index = 0;
    nbf_weights *embedding = NULL;
    check(nbf_model_find(model, "model.embed_tokens.weight", &index, &error));
    check(nbf_model_weights(model, index, &embedding, &error));
    printf("its logit for itself is %.3g\n", (double)own_logit(embedding, token));

    nbf_weights_destroy(embedding);
    nbf_metadata_destroy(tokenizer);
    nbf_metadata_destroy(config);
    nbf_model_destroy(model);
    return 0;
}
