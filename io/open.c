/* From a path to a model's files: one file, a set of shards, or a folder that holds either. */
#include "io/gguf.h"
#include "io/model.h"
#include "io/safetensors.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

static nbf_status read_container(nbf_model *m, const nbf_file *file, nbf_error *error) {
    if (nbf_is_gguf(file)) return nbf_gguf_read(file, &m->stored, error);
    json_t *metadata = NULL;
    NBF_TRY(nbf_safetensors_read(file, &m->stored, &metadata, error));
    const bool merged = !json_is_object(metadata) || json_object_update(m->metadata, metadata) == 0;
    json_decref(metadata);
    if (!merged) return nbf_no_memory(file->bytes, error);
    const char *version = nbf_json_text(m->metadata, NBF_VERSION_KEY);
    if (*version && strcmp(version, NBF_FILE_VERSION) != 0)
        return NBF_FAIL(error, NBF_UNSUPPORTED,
                        "packed file version %s: this release reads version " NBF_FILE_VERSION,
                        version);
    return NBF_OK;
}

nbf_status nbf_read_file(nbf_model *m, const nbf_file *file, nbf_error *error) {
    if (!m->metadata) m->metadata = json_object();
    if (!m->stored_places) m->stored_places = json_object();
    if (!m->metadata || !m->stored_places) return nbf_no_memory(sizeof *m, error);
    const size_t first = m->stored.count;
    NBF_TRY_IN(read_container(m, file, error), error, "%s", file->path);
    for (size_t i = first; i < m->stored.count; i++) {
        const char *name = m->stored.items[i].name;
        const nbf_stored *earlier = nbf_find_stored(m, name);
        if (earlier)
            return NBF_FAIL(error, NBF_INVALID, "%s: tensor %s: the name is taken already, in %s",
                            file->path, name, earlier->file->path);
        if (json_object_set_new_nocheck(m->stored_places, name, json_integer((json_int_t)i)))
            return nbf_no_memory(strlen(name), error);
    }
    return NBF_OK;
}

/* Frees `path`, which is NULL if memory ran out. */
static nbf_status add_file(nbf_model *m, char *path, nbf_error *error) {
    const nbf_status status = path ? nbf_file_map(path, &m->files, error) : nbf_no_memory(1, error);
    free(path);
    return status == NBF_OK ? nbf_read_file(m, m->files, error) : status;
}

static nbf_status add_shard(nbf_model *m, const char *index, const char *tensor, const char *shard,
                            json_t *opened, nbf_error *error) {
    if (!shard || !*shard || shard[0] == '/' || strstr(shard, "../"))
        return NBF_FAIL(error, NBF_INVALID, "its shard is not a file in the index's folder");
    if (!json_object_get(opened, shard)) {
        NBF_TRY(add_file(m, nbf_path_beside(index, shard), error));
        if (json_object_set_new(opened, shard, json_true()))
            return nbf_no_memory(strlen(shard), error);
    }
    if (!nbf_find_stored(m, tensor))
        return NBF_FAIL(error, NBF_INVALID, "its shard %s does not hold it", shard);
    return NBF_OK;
}

static nbf_status add_shards(nbf_model *m, const char *path, json_t *index, json_t *opened,
                             nbf_error *error) {
    json_t *map = json_object_get(index, "weight_map"), *shard = NULL;
    const char *tensor = NULL;
    if (!json_object_size(map))
        return NBF_FAIL(error, NBF_INVALID, "%s: not an index of shards: it has no weight_map",
                        path);
    json_object_foreach(map, tensor, shard) {
        NBF_TRY_IN(add_shard(m, path, tensor, json_string_value(shard), opened, error), error,
                   "%s: tensor %s", path, tensor);
    }
    return NBF_OK;
}

static nbf_status open_index(nbf_model *m, const char *path, nbf_error *error) {
    json_t *index = NULL;
    NBF_TRY(nbf_json_read_file(path, &index, error));
    json_t *opened = json_object();
    const nbf_status status =
        opened ? add_shards(m, path, index, opened, error) : nbf_no_memory(1, error);
    json_decref(opened);
    json_decref(index);
    return status;
}

/* For a name that ends like -00001-of-00003.gguf, the count and where the first number starts. */
static int count_of_parts(const char *path, size_t *number) {
    const char *of = NULL, *const digits = "0123456789";
    for (const char *next = path; (next = strstr(next, "-of-")); next++) of = next;
    if (!of || of - path < 5 || strspn(of - 5, digits) != 5 || strspn(of + 4, digits) != 5 ||
        of[9] != '.' || strchr(of, '/'))
        return 0;
    *number = (size_t)(of - 5 - path);
    return (int)strtol(of + 4, NULL, 10);
}

static nbf_status read_configuration(nbf_model *m, const char *path, nbf_error *error) {
    static const char *const keys[] = {"quantization", "quantization_config"},
                             *const files[] = {"quantize_config.json", "quant_config.json"};
    if (nbf_is_gguf(m->files) || nbf_is_packed_file(m)) return NBF_OK;
    NBF_TRY(nbf_json_read_beside(path, "config.json", &m->config, error));
    for (size_t i = 0; i < NBF_COUNT(keys) && !m->quantization; i++)
        if (json_is_object(json_object_get(m->config, keys[i])))
            m->quantization = json_incref(json_object_get(m->config, keys[i]));
    for (size_t i = 0; i < NBF_COUNT(files) && !m->quantization; i++)
        NBF_TRY(nbf_json_read_beside(path, files[i], &m->quantization, error));
    return NBF_OK;
}

static nbf_status open_file(nbf_model *m, const char *path, nbf_error *error) {
    size_t number = 0;
    const int parts = count_of_parts(path, &number);
    if (nbf_ends_with(path, ".json"))
        NBF_TRY(open_index(m, path, error));
    else if (!parts)
        NBF_TRY(add_file(m, strdup(path), error));
    else
        for (int part = 1; part <= parts; part++)
            NBF_TRY_IN(add_file(m,
                                nbf_text("%.*s%05d%s", (int)number, path, part, path + number + 5),
                                error),
                       error, "shard %d of %d", part, parts);
    return read_configuration(m, path, error);
}

/* How sure a sign of the model a file's name is; 0 if it is none. */
static int rank_of(const char *name) {
    size_t number = 0;
    if (name[0] == '.') return 0;
    if (strcmp(name, "model.safetensors") == 0) return 4;
    if (nbf_ends_with(name, ".safetensors.index.json")) return 3;
    if (count_of_parts(name, &number) && strncmp(name + number, "00001", 5) != 0) return 0;
    return nbf_ends_with(name, ".safetensors") ? 2 : nbf_ends_with(name, ".gguf");
}

static nbf_status open_folder(nbf_model *m, const char *folder, nbf_error *error) {
    DIR *listing = opendir(folder);
    if (!listing) return NBF_FAIL(error, NBF_IO, "%s: %s", folder, strerror(errno));
    char best[sizeof((struct dirent *)0)->d_name] = "";
    int rivals = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const int lead = rank_of(entry->d_name) - rank_of(best);
        if (lead >= 0) rivals = lead ? 1 : rivals + 1;
        if (lead > 0) snprintf(best, sizeof best, "%s", entry->d_name);
    }
    closedir(listing);
    if (!*best)
        return NBF_FAIL(error, NBF_INVALID, "%s: the folder has no .safetensors or .gguf file",
                        folder);
    if (rivals > 1)
        return NBF_FAIL(error, NBF_INVALID, "%s: the folder has %d models, such as %s: name one",
                        folder, rivals, best);
    char *path = nbf_text("%s%s%s", folder, nbf_ends_with(folder, "/") ? "" : "/", best);
    const nbf_status status =
        path ? open_file(m, path, error) : nbf_no_memory(strlen(folder), error);
    free(path);
    return status;
}

nbf_status nbf_open_files(nbf_model *model, const char *path, nbf_error *error) {
    struct stat facts;
    return (stat(path, &facts) == 0 && S_ISDIR(facts.st_mode) ? open_folder
                                                              : open_file)(model, path, error);
}
