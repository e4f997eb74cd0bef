/* Finds the family that a stored tensor's weight belongs to, and joins its parts in one entry. */
#include "io/family.h"

static const nbf_checkpoint_family *const families[] = {&nbf_gptq_family, &nbf_mlx_family,
                                                        &nbf_compressed_tensors_family};

static nbf_status join(const nbf_checkpoint_family *family, nbf_layer *l) {
    nbf_entry *e = l->entry;
    e->name = nbf_text("%s.weight", l->stem);
    if (!e->name) return nbf_no_memory(strlen(l->stem), l->error);
    e->about.name = e->name;
    e->about.array = NULL;
    const nbf_status status = family->describe(l);
    for (int i = 0; i < l->part_count; i++) {
        l->parts[i]->is_part = true;
        e->about.bytes += l->parts[i]->bytes;
    }
    return status;
}

nbf_status nbf_describe_quantized(const nbf_model *model, nbf_entry *e, nbf_error *error) {
    const char *name = e->stored->name;
    nbf_layer l = {
        .model = model, .codes = e->stored, .leaf = strrchr(name, '.'), .entry = e, .error = error};
    if (!l.leaf || (size_t)(l.leaf - name) >= sizeof l.stem) return NBF_OK;
    memcpy(l.stem, name, (size_t)(l.leaf - name));
    for (size_t i = 0; i < NBF_COUNT(families); i++)
        if (families[i]->recognizes(&l)) return join(families[i], &l);
    return NBF_OK;
}
