/* Quantized checkpoints in safetensors. Each family, in a file of its own, knows which tensors make
 * one weight and what its configuration means. Widths and group sizes may differ between layers, so
 * they come from the shapes where those tell. */
#ifndef NBF_IO_FAMILY_H
#define NBF_IO_FAMILY_H

#include "io/checkpoints/entry.h"

/* A weight that is being described. */
typedef struct nbf_stored_layer {
    const nbf_contents *contents;
    const nbf_settings *settings;
    const nbf_model_options *options;
    const nbf_stored *codes;
    char stem[1024];  /* the name of the codes up to its last dot */
    const char *leaf; /* the rest, with the dot */
    nbf_stored *parts[NBF_MOST_PARTS];
    int part_count;
    nbf_recipe *recipe;    /* zeroed, for the family to fill in */
    nbf_model_entry about; /* begins as that of the codes; the family corrects the shape */
    char format[sizeof((nbf_entry *)0)->format];
    nbf_error *error;
} nbf_stored_layer;

typedef struct nbf_checkpoint_family {
    /* Whether `codes` is the codes of one of the family's weights. */
    bool (*recognizes)(const nbf_stored_layer *l);
    /* Claims the other tensors, and fills in the recipe, the shape and the format. */
    nbf_status (*describe)(nbf_stored_layer *l);
    /* The weight has the name of its codes, less as much as `stored_end`, and then `weight_end`. */
    const char *stored_end, *weight_end;
    /* Whether a weight that cannot be read is still one entry. Otherwise its tensors stay apart, as
     * plain arrays. */
    bool always_joined;
    /* Whether its writer makes [N, K] of a layer that the model holds as a Conv1D. */
    bool turns_conv1d;
} nbf_checkpoint_family;

extern const nbf_checkpoint_family nbf_bitsandbytes_family, nbf_compressed_tensors_family,
    nbf_gpt_oss_family, nbf_gptq_family, nbf_mlx_family, nbf_scaled_family;

/* The tensor that is named by the stem and `suffix`, or NULL. */
nbf_stored *nbf_sibling(const nbf_stored_layer *l, const char *suffix);

/* The tensor whose name is that of the codes, less `cut` characters, and then `suffix`; or NULL. */
nbf_stored *nbf_namesake(const nbf_stored_layer *l, size_t cut, const char *suffix);

/* Makes `part`, which may be NULL, a part of the weight, and returns it. */
const nbf_stored *nbf_claim(nbf_stored_layer *l, nbf_stored *part);

NBF_INLINE const nbf_stored *nbf_claim_sibling(nbf_stored_layer *l, const char *suffix) {
    return nbf_claim(l, nbf_sibling(l, suffix));
}

NBF_INLINE const nbf_stored *nbf_claim_namesake(nbf_stored_layer *l, const char *suffix) {
    return nbf_claim(l, nbf_namesake(l, 0, suffix));
}

NBF_INLINE int64_t nbf_last_length(const nbf_stored *s) { return s->shape[s->rank - 1]; }

/* Empty for NULL. */
nbf_buffer nbf_buffer_of(const nbf_stored *s);

/* Checks that a part is there, with elements and at least two axes. */
nbf_status nbf_need_matrix(const nbf_stored_layer *l, const nbf_stored *s, const char *name);

NBF_INLINE json_t *nbf_schemes(const nbf_stored_layer *l) { return l->settings->schemes; }

/* Checks that the zero points and the g_idx are there if all of compressed-tensors' groups of that
 * width need them. Without them the codes would give other values. Notes if all are symmetric. */
nbf_status nbf_check_promised_parts(const nbf_stored_layer *l, int bits, bool has_zeros,
                                    bool has_groups);

/* Makes the entry the mirror image of what the recipe gives. */
void nbf_turn(nbf_recipe *recipe, nbf_model_entry *about);

/* Makes `f` the recipe, and `family`-BITS the format. The entry's last axis becomes K. */
void nbf_give_foreign(nbf_stored_layer *l, const char *family, const nbf_foreign *f);

/* Makes the scales of the recipe's tensor f32, so that they can be worked on. */
void nbf_derive_scales(nbf_recipe *recipe);

/* Whether a g_idx has the -1 that compressed-tensors stores when it has none. */
bool nbf_is_unset(const nbf_stored *g_idx);

bool nbf_is_all_zero(const nbf_stored *s);

/* The type of an array of scales, in which a byte is an exponent; 0 if it cannot hold them. */
nbf_type nbf_type_of_scales(const nbf_stored *s);

/* Whether two tensors have the same rank, and the same lengths but for their last `ignored`. */
bool nbf_same_leading_axes(const nbf_stored *a, const nbf_stored *b, int ignored);

/* Minifloats that lie low bits first, with a scale for each `block` along their last axis. */
typedef struct nbf_microscaled {
    const char *name;
    nbf_type type, scale_type;
    int block;
} nbf_microscaled;

extern const nbf_microscaled nbf_mxfp4, nbf_nvfp4, nbf_mxfp8;

/* Makes that the recipe's tensor, whose shape follows from that of `scales`, and the format
 * `family`-NAME. The caller has checked that the leading axes of codes and scales agree. */
nbf_status nbf_give_microscaled(nbf_stored_layer *l, const char *family, nbf_microscaled mx,
                                const nbf_stored *scales);

#endif
