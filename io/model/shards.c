/* An index decides which files count. Only where there is none do their names. */
#include "io/model/shards.h"

#include <stdlib.h>

/* Frees `path`, which is NULL if memory ran out. */
static nbf_status add_file(nbf_contents *c, char *path, const nbf_shard *shard, nbf_error *error) {
    const nbf_status status = path ? nbf_file_map(path, &c->files, error) : nbf_no_memory(1, error);
    free(path);
    return status == NBF_OK ? nbf_read_file(c, c->files, shard, error) : status;
}

static bool stays_inside(const char *name) {
    return *name && *name != '/' && !nbf_starts_with(name, "../") && !strstr(name, "/../") &&
           !strpbrk(name, nbf_other_separators);
}

static nbf_status add_listed(nbf_contents *c, const char *index, const char *tensor,
                             const nbf_shard *shard, json_t *opened, nbf_error *error) {
    const char *name = shard->name;
    if (!name || !stays_inside(name))
        return NBF_FAIL(error, NBF_INVALID, "its shard is not a file in the index's folder");
    if (!json_object_get(opened, name)) {
        NBF_TRY(add_file(c, nbf_path_beside(index, name), shard, error));
        NBF_TRY(nbf_json_set(opened, name, json_true(), error));
    }
    if (!nbf_find_stored(c, tensor))
        return NBF_FAIL(error, NBF_INVALID, "its shard %s does not hold it", name);
    return NBF_OK;
}

static nbf_status add_all_listed(nbf_contents *c, const char *path, json_t *map, json_t *opened,
                                 nbf_error *error) {
    const char *tensor = NULL;
    json_t *name = NULL;
    if (!json_object_size(map))
        return NBF_FAIL(error, NBF_INVALID, "%s: not an index of shards: it has no weight_map",
                        path);
    json_object_foreach(map, tensor, name) {
        const nbf_shard shard = {.weight_map = map, .name = json_string_value(name)};
        NBF_TRY_IN(add_listed(c, path, tensor, &shard, opened, error), error, "%s: tensor %s", path,
                   tensor);
    }
    return NBF_OK;
}

/* An index, and the file that it was read from. */
typedef struct shard_index {
    const char *path;
    json_t *json;
} shard_index;

/* The file joins the model's, even if it turns out not to list it: no output should replace it. */
static nbf_status read_index(nbf_contents *c, const char *path, shard_index *out,
                             nbf_error *error) {
    NBF_TRY(nbf_file_map(path, &c->files, error));
    out->path = c->files->path;
    NBF_TRY_IN(
        nbf_json_parse_edited((const char *)c->files->data, c->files->bytes, &out->json, error),
        error, "%s", path);
    return NBF_OK;
}

static nbf_status open_index(nbf_contents *c, const shard_index *index, nbf_error *error) {
    json_t *opened = json_object();
    if (!opened) return nbf_no_memory(1, error);
    const nbf_status status =
        add_all_listed(c, index->path, json_object_get(index->json, "weight_map"), opened, error);
    json_decref(opened);
    return status;
}

/* A name like model-00002-of-00005.safetensors. Either number may have any length. */
typedef struct numbering {
    int start, digits; /* of the first number in the path; no digits if there is none */
    int64_t number, count;
} numbering;

static numbering numbering_of(const char *path) {
    const char *name = nbf_base_name(path), *of = NULL, *const digits = "0123456789";
    for (const char *next = name; (next = strstr(next, "-of-")); next++) of = next;
    if (!of) return (numbering){0};
    const char *first = of, *second = of + strlen("-of-");
    while (first > name && strchr(digits, first[-1])) first--;
    const int64_t count = strtoll(second, NULL, 10);
    if (count < 1 || second[strspn(second, digits)] != '.') return (numbering){0};
    return (numbering){(int)(first - path), (int)(of - first), strtoll(first, NULL, 10), count};
}

bool nbf_are_shards_of_one(const char *first, const char *second) {
    const numbering a = numbering_of(first), b = numbering_of(second);
    return a.digits && b.digits && a.start == b.start &&
           strncmp(first, second, (size_t)a.start) == 0 &&
           strcmp(first + a.start + a.digits, second + b.start + b.digits) == 0;
}

/* The search for the index that lists a file. Of several, the one with the nearest name wins. */
typedef struct search {
    nbf_contents *contents;
    const char *path;
    shard_index best;
    size_t likeness;
} search;

/* An index of that file alone has nothing to decide. */
static bool lists_among_others(json_t *map, const char *file) {
    bool listed = false, others = false;
    const char *tensor = NULL;
    json_t *name = NULL;
    json_object_foreach(map, tensor, name) {
        const bool same = json_is_string(name) && strcmp(json_string_value(name), file) == 0;
        listed = listed || same;
        others = others || !same;
    }
    return listed && others;
}

/* An index that cannot be read is an error only for what looks like a shard. */
static nbf_status consider_index(const char *path, void *context, nbf_error *error) {
    search *s = context;
    size_t likeness = 0;
    while (path[likeness] && path[likeness] == s->path[likeness]) likeness++;
    if (!nbf_ends_with(path, NBF_INDEX_END) || (s->best.json && likeness <= s->likeness))
        return NBF_OK;
    shard_index index = {0};
    nbf_error why = NBF_INIT(nbf_error);
    const nbf_status status = read_index(s->contents, path, &index, &why);
    if (status == NBF_NO_MEMORY || (status != NBF_OK && numbering_of(s->path).digits))
        return NBF_FAIL(error, status, "%s", why.message);
    if (lists_among_others(json_object_get(index.json, "weight_map"), nbf_base_name(s->path))) {
        json_decref(s->best.json);
        s->best = index;
        s->likeness = likeness;
    } else {
        json_decref(index.json);
    }
    return NBF_OK;
}

/* A folder that may not be listed has no index for us. */
static nbf_status find_index(nbf_contents *c, const char *path, shard_index *out,
                             nbf_error *error) {
    search s = {.contents = c, .path = path};
    char *folder = nbf_path_beside(path, "");
    if (!folder) return nbf_no_memory(strlen(path), error);
    const nbf_status status =
        nbf_can_list(folder) ? nbf_visit_folder(folder, consider_index, &s, error) : NBF_OK;
    free(folder);
    *out = s.best;
    return status;
}

/* For free(). The numbers of a set may or may not be padded with zeros. */
static char *path_of_shard(const char *path, numbering n, int64_t number) {
    const char *end = path + n.start + n.digits;
    char *padded = nbf_text("%.*s%0*" PRId64 "%s", n.start, path, n.digits, number, end);
    if (!padded || path[n.start] == '0' || nbf_path_exists(padded)) return padded;
    free(padded);
    return nbf_text("%.*s%" PRId64 "%s", n.start, path, number, end);
}

/* Shards 1 to the count must be there. Some sets also have a shard 0, or more than they say. */
static nbf_status open_numbered(nbf_contents *c, const char *path, numbering n, nbf_error *error) {
    for (int64_t number = 0;; number++) {
        char *shard = path_of_shard(path, n, number);
        const bool needed = number >= 1 && number <= nbf_max(n.count, n.number);
        if (needed || !shard || nbf_path_exists(shard)) {
            NBF_TRY_IN(add_file(c, shard, &(nbf_shard){.number = number, .count = n.count}, error),
                       error, "shard %" PRId64 " of %" PRId64, number, n.count);
            continue;
        }
        free(shard);
        if (number) return NBF_OK;
    }
}

static nbf_status open_by_name(nbf_contents *c, const char *path, nbf_error *error) {
    const numbering n = numbering_of(path);
    if (!n.digits || !nbf_path_exists(path))
        return add_file(c, strdup(path), &(nbf_shard){0}, error);
    NBF_TRY(open_numbered(c, path, n, error));
    const int64_t expected = c->keys.parts > 1 ? c->keys.tensors_in_all_parts : 0;
    if (!expected || expected == (int64_t)c->stored.count) return NBF_OK;
    return NBF_FAIL(error, NBF_INVALID,
                    "%s: its parts hold %zu tensors, but split.tensors.count is %" PRId64, path,
                    c->stored.count, expected);
}

nbf_status nbf_open_shards(nbf_contents *c, const char *path, nbf_error *error) {
    shard_index index = {0};
    nbf_status status = NBF_OK;
    if (nbf_ends_with(path, ".json")) status = read_index(c, path, &index, error);
    if (nbf_ends_with(path, ".safetensors")) status = find_index(c, path, &index, error);
    if (status == NBF_OK)
        status = index.json ? open_index(c, &index, error) : open_by_name(c, path, error);
    json_decref(index.json);
    return status;
}
