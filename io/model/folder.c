/* Picks out the model in a folder. */
#include "io/model/model.h"
#include "io/model/shards.h"

#include <stdlib.h>

/* How sure a sign of the model a file is. */
typedef enum rank {
    NO_MODEL,
    GGUF_COMPANION,
    GGUF,
    SAFETENSORS,
    OTHER_INDEX,
    USUAL_INDEX,
    USUAL_FILE
} rank;

/* Projectors, adapters and importance matrices are published beside their model. A file that cannot
 * be read may be the model, and opening it will say what is wrong. */
static nbf_status rank_gguf(const char *path, rank *r, nbf_error *error) {
    const char *name = nbf_base_name(path);
    nbf_file *file = NULL;
    nbf_gguf_keys keys = {0};
    if (nbf_file_map(path, &file, NULL) == NBF_NO_MEMORY) return nbf_no_memory(strlen(path), error);
    if (file && nbf_is_gguf(file)) nbf_gguf_read_keys(file, &keys, NULL);
    nbf_file_unmap_all(file);
    const bool companion = strstr(name, "mmproj") || strcmp(keys.architecture, "clip") == 0 ||
                           strcmp(name, "imatrix.gguf") == 0 ||
                           (*keys.type && strcmp(keys.type, "model") != 0);
    *r = companion ? GGUF_COMPANION : GGUF;
    return NBF_OK;
}

static rank rank_of_name(const char *name) {
    if (strcmp(name, "model.safetensors") == 0) return USUAL_FILE;
    if (strcmp(name, "model" NBF_INDEX_END) == 0) return USUAL_INDEX;
    if (nbf_ends_with(name, NBF_INDEX_END)) return OTHER_INDEX;
    if (nbf_ends_with(name, ".safetensors")) return SAFETENSORS;
    return nbf_ends_with(name, ".gguf") ? GGUF : NO_MODEL;
}

/* The best so far, and another model that is as good. Both paths are owned. */
typedef struct choice {
    rank rank;
    char *best, *rival;
} choice;

static nbf_status consider(const char *path, void *context, nbf_error *error) {
    choice *c = context;
    rank r = rank_of_name(nbf_base_name(path));
    if (r == GGUF) NBF_TRY(rank_gguf(path, &r, error));
    if (r == NO_MODEL || r < c->rank || (c->best && nbf_are_shards_of_one(path, c->best)))
        return NBF_OK;
    char *copy = strdup(path);
    if (!copy) return nbf_no_memory(strlen(path), error);
    free(c->rival);
    c->rival = copy;
    if (r == c->rank) return NBF_OK;
    free(c->best);
    *c = (choice){r, copy, NULL};
    return NBF_OK;
}

static nbf_status choose(const char *folder, choice *c, nbf_error *error) {
    char *start = nbf_text("%s%s", folder, *nbf_base_name(folder) ? "/" : "");
    if (!start) return nbf_no_memory(strlen(folder), error);
    const nbf_status status = nbf_visit_folder(start, consider, c, error);
    free(start);
    NBF_TRY(status);
    if (!c->best)
        return NBF_FAIL(error, NBF_INVALID, "%s: the folder has no .safetensors or .gguf file",
                        folder);
    if (c->rival)
        return NBF_FAIL(error, NBF_INVALID,
                        "%s: the folder has at least 2 models, %s and %s: name one", folder,
                        nbf_base_name(c->best), nbf_base_name(c->rival));
    return NBF_OK;
}

nbf_status nbf_choose_in_folder(const char *folder, char **out, nbf_error *error) {
    choice c = {0};
    const nbf_status status = choose(folder, &c, error);
    *out = c.best;
    free(c.rival);
    return status;
}
