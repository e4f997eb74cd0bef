/* What a model has beside its tensors. */
#include "io/containers/packed.h"
#include "io/model/model.h"

#include <stdlib.h>

/* Without these the tensors could be misread, so one that is there must be readable. */
static const char *const configuration[] = {"config.json",          "params.json",
                                            "quantize_config.json", "quant_config.json",
                                            "hf_quant_config.json", "quantization_config.json",
                                            "hadamard_packing.json"};

static const char *const companions[] = {
    /* generation */
    "generation_config.json", "chat_template.jinja", "chat_template.json",
    /* tokenizers */
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "vocab.json", "merges.txt", "vocab.txt", "bpe.codes", "normalizer.json", "tokenizer.model",
    "spiece.model", "spm.model", "sentencepiece.bpe.model", "sentencepiece.model", "source.spm",
    "target.spm", "tekken.json", "tiktoken.model", "qwen.tiktoken",
    /* images and sound */
    "preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"};

static nbf_status attach_if_there(nbf_model *m, const char *beside, const char *name,
                                  nbf_error *error) {
    char *path = nbf_path_beside(beside, name);
    if (!path) return nbf_no_memory(strlen(beside), error);
    const bool there = nbf_path_exists(path);
    const nbf_status status = there ? nbf_file_map(path, &m->contents.files, error) : NBF_OK;
    free(path);
    if (!there || status != NBF_OK) return status;
    const nbf_file *file = m->contents.files;
    return nbf_attach(&m->contents, name,
                      &(nbf_stored){.file = file, .data = file->data, .bytes = file->bytes}, error);
}

static nbf_status attach_header_metadata(nbf_model *m, nbf_error *error) {
    if (!json_object_size(m->contents.metadata)) return NBF_OK;
    m->contents.metadata_text = nbf_json_dump(m->contents.metadata);
    if (!m->contents.metadata_text)
        return nbf_no_memory(json_object_size(m->contents.metadata), error);
    const nbf_stored text = {.file = m->contents.files,
                             .data = (uint8_t *)m->contents.metadata_text,
                             .bytes = strlen(m->contents.metadata_text)};
    return nbf_attach(&m->contents, NBF_METADATA_KEY, &text, error);
}

nbf_status nbf_attach_neighbours(nbf_model *m, const char *path, nbf_error *error) {
    if (m->contents.keys.data || nbf_is_packed(m->contents.metadata))
        return NBF_OK; /* those files stand alone */
    NBF_TRY(attach_header_metadata(m, error));
    for (size_t i = 0; i < NBF_COUNT(configuration); i++)
        NBF_TRY(attach_if_there(m, path, configuration[i], error));
    for (size_t i = 0; i < NBF_COUNT(companions); i++) {
        nbf_error why = NBF_INIT(nbf_error);
        const nbf_status status = attach_if_there(m, path, companions[i], &why);
        if (status == NBF_NO_MEMORY) return NBF_FAIL(error, status, "%s", why.message);
        if (status != NBF_OK) NBF_TRY(nbf_warn(m, why.message, error));
    }
    return NBF_OK;
}

const char *nbf_model_attachment_name(const nbf_model *model, size_t index) {
    return model && index < model->contents.attachments.count
               ? model->contents.attachments.items[index].name
               : NULL;
}

static nbf_status need_attachment(const nbf_model *m, const char *name, const nbf_stored **out,
                                  nbf_error *error) {
    *out = nbf_find_attachment(&m->contents, name);
    return *out ? NBF_OK : NBF_FAIL(error, NBF_INVALID, "the model has no %s", name);
}

nbf_status nbf_model_attachment(const nbf_model *model, const char *name, const void **data,
                                size_t *bytes, nbf_error *error) {
    const nbf_stored *a = NULL;
    NBF_TRY(nbf_require(model, "model", error));
    NBF_TRY(nbf_require(name, "name", error));
    NBF_TRY(nbf_require(data, "data", error));
    NBF_TRY(nbf_require(bytes, "bytes", error));
    NBF_TRY(need_attachment(model, name, &a, error));
    *data = a->data;
    *bytes = a->bytes;
    return NBF_OK;
}

static nbf_status parse_into(const nbf_model *m, const char *name, nbf_metadata_node *root,
                             nbf_error *error) {
    if (!name && m->contents.keys.data) name = NBF_GGUF_KEYS_NAME;
    if (!name)
        return m->settings.config ? nbf_set_json(root, m->settings.config, error)
                                  : nbf_set_items(root, NBF_METADATA_OBJECT, 0, error);
    const nbf_stored *a = NULL;
    NBF_TRY(need_attachment(m, name, &a, error));
    if (strcmp(name, NBF_GGUF_KEYS_NAME) == 0)
        return nbf_in_attachment(a, nbf_gguf_parse_keys(a->data, a->bytes, root, error), error);
    json_t *json = NULL;
    NBF_TRY(nbf_parse_attachment(&m->contents, name, &json, error));
    const nbf_status status = nbf_set_json(root, json, error);
    json_decref(json);
    return status;
}

nbf_status nbf_model_metadata(const nbf_model *model, const char *name, nbf_metadata **out,
                              nbf_error *error) {
    NBF_CLEAR_HANDLE(out, error);
    NBF_TRY(nbf_require(model, "model", error));
    nbf_metadata_node *root = calloc(1, sizeof *root);
    if (!root) return nbf_no_memory(sizeof *root, error);
    const nbf_status status = parse_into(model, name, root, error);
    if (status == NBF_OK)
        *out = &root->value;
    else
        nbf_metadata_destroy(&root->value);
    return status;
}
