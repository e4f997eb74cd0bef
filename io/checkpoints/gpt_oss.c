/* gpt-oss's MXFP4 experts: NAME_blocks is [E, N, K / 32, 16] and NAME_scales is [E, N, K / 32].
 * transformers makes NAME of them, as [E, K, N]. OpenAI's own files have a dot for the underscore,
 * and its code leaves NAME as [E, N, K]. */
#include "io/checkpoints/family.h"

static bool recognizes(const nbf_stored_layer *l) {
    return (nbf_ends_with(l->leaf, "_blocks") || strcmp(l->leaf, ".blocks") == 0) &&
           nbf_stored_as(l->codes, "U8") && l->codes->rank >= 3;
}

static nbf_status describe(nbf_stored_layer *l) {
    const nbf_stored *scales = nbf_claim(l, nbf_namesake(l, strlen("blocks"), "scales"));
    NBF_TRY(nbf_need_matrix(l, scales, "tensor of scales"));
    nbf_stored blocks = *l->codes;
    blocks.rank--;
    if (nbf_type_of_scales(scales) != NBF_F8_E8M0 || !nbf_same_leading_axes(&blocks, scales, 0))
        return NBF_FAIL(l->error, NBF_INVALID, "its scales are %s %s, not U8 %s", scales->format,
                        NBF_SHAPE_TEXT(scales), NBF_SHAPE_TEXT(&blocks));
    NBF_TRY(nbf_give_microscaled(l, "gpt-oss", nbf_mxfp4, scales));
    if (scales->rank == 3 && nbf_ends_with(l->leaf, "_blocks")) nbf_turn(l->recipe, &l->about);
    return NBF_OK;
}

const nbf_checkpoint_family nbf_gpt_oss_family = {recognizes, describe, "_blocks", "",
                                                  .always_joined = false};
