/* To teach nibfold a layer, add its name to `modules`. Only what is listed here is ever quantized,
 * and tests/io/test_roles.c checks the lists against the module types of real models. */
#include "io/checkpoints/names.h"

typedef struct rule {
    nbf_name_kind kind;
    const char *patterns;
} rule;

// clang-format off
/* For tensors named MODULE.weight or MODULE.NUMBER.weight. The first row that matches wins. */
static const rule modules[] = {
    {NBF_NAME_TOKENS,
     "embed_tokens wte word_embeddings word_embedding tok_embeddings tokens_embed embed_in shared "
     "^token_embd backbone.embeddings backbone.embedding transformer.embeddings transformer.w ^w"},
    {NBF_NAME_OUTPUT,
     "*lm_head lm_head.decoder lm_head.linear lm_head.out_proj predictions.decoder ^decoder "
     "embed_out ^output ^head ^proj_out ^output_projection ^lm_loss transformer.output_layer "
     "transformer.ff_out vocab_projector pred_layer.proj unembed ^classifier ^score ^qa_outputs "
     "^cls.output"},
    {NBF_NAME_EXPERTS_BY_FAMILY, "experts.fc1 experts.fc2"},
    {NBF_NAME_EXPERTS,
     "*_exps experts.gate_proj experts.up_proj experts.down_proj experts.gate_up_proj "
     "switch_mlp.* switch_glu.* moe.gate_proj moe.up_proj moe.down_proj input_linear "
     "output_linear"},
    {NBF_NAME_CONV1D, "c_attn q_attn c_proj c_fc"},
    /* transformers and timm: anywhere, in attention, in feed-forward blocks, and at the ends */
    {NBF_NAME_LINEAR,
     "*_proj *_projection *_projector *_dense *_linear *_lin proj proj_* projection projector "
     "project_* dense dense_* dense1 dense2 linear linear_* linear1 linear2"},
    {NBF_NAME_LINEAR,
     "q k v o kv qkv query key value query_key_value Wq Wk Wv Wo Wqkv to_q to_k to_v to_kv to_qkv "
     "to_out out output attention_out in_proj_* kv_a_proj_with_mqa receptance"},
    {NBF_NAME_LINEAR,
     "fc fc_* fc1 fc2 lin1 lin2 Wi wi wi_* wo w_0 w_1 ff ffn ffn_output ffw_layer_* mlp "
     "intermediate pwconv1 pwconv2 per_layer_input_gate"},
    {NBF_NAME_LINEAR,
     "embedding_hidden_mapping_in reduction conv_out out_mid vocab_transform pooler "
     "pre_classifier head"},
    /* the original checkpoints of Llama, Mistral and DeepSeek */
    {NBF_NAME_LINEAR,
     "w1 w2 w3 w12 wq wk wv wqkv wkv wq_a wq_b wkv_a wkv_b wkv_a_with_mqa wo_a wo_b w_in w_out "
     "mlp1"},
    /* GGUF */
    {NBF_NAME_LINEAR,
     "attn_q attn_k attn_v attn_o attn_qkv attn_out attn_output attn_q_a attn_q_b attn_kv_a_mqa "
     "attn_kv_b attn_gate cross_attn_q cross_attn_k cross_attn_v cross_attn_o ffn_gate ffn_up "
     "ffn_down *_shexp ssm_in ssm_out ssm_x ssm_dt time_mix_key time_mix_value "
     "time_mix_receptance time_mix_gate time_mix_output channel_mix_key channel_mix_value "
     "channel_mix_receptance"},
    {NBF_NAME_EMBEDDING,
     "wpe token_types relative_attention_bias attn_rel_b embed_* embedding* *_embed *_embedding "
     "*_embeddings *_emb *_embd *_embedder"},
    {NBF_NAME_TABLE, "ssm_conv1d* shortconv.conv"},
};

/* For all other tensors. */
static const rule parameters[] = {
    {NBF_NAME_EXPERTS_BY_FAMILY,
     "experts.gate_up_proj experts.gate_proj experts.up_proj experts.down_proj experts.w13_weight "
     "experts.w2_weight"},
    {NBF_NAME_LINEAR, "in_proj_weight"},
    {NBF_NAME_KERNEL, "kernel"},
    {NBF_NAME_TABLE,
     "A_log D ssm_a ssm_d mask *_mask *_ids *_index inv_freq *_token *_tokens embedding* *_embed "
     "*_embedding *_embeddings rel_pos_* cos_cached sin_cached"},
};

/* Everything within one of these chooses experts, as does all that has "router" in its name. */
static const char routers[] = "gate wg gating *_gate_inp *_gate_inp_shexp shared_expert_gate";

/* Any of these within the last part of a name. */
static const char *const scale_words[] = {"scale", "zero", "absmax", "quant_map", "quant_state",
                                          "bitsandbytes", "codebook", "g_idx", "SCB"};
// clang-format on

static bool matches(const char *name, size_t length, const char *pattern, size_t bytes) {
    const bool whole = pattern[0] == '^', any_start = pattern[0] == '*',
               any_end = pattern[bytes - 1] == '*';
    const size_t skipped = whole || any_start;
    pattern += skipped;
    bytes -= skipped + any_end;
    for (size_t end = length; end >= bytes; end--) {
        const size_t start = end - bytes;
        const bool starts = start == 0 || any_start || (!whole && name[start - 1] == '.');
        if (starts && memcmp(name + start, pattern, bytes) == 0) return true;
        if (!any_end || name[end - 1] == '.') break;
    }
    return false;
}

static bool matches_any(const char *name, size_t length, const char *patterns) {
    while (*patterns) {
        size_t bytes = 0;
        while (patterns[bytes] > ' ') bytes++;
        if (matches(name, length, patterns, bytes)) return true;
        patterns += bytes + (patterns[bytes] == ' ');
    }
    return false;
}

bool nbf_name_matches(const char *name, const char *patterns) {
    return matches_any(name, strlen(name), patterns);
}

static nbf_name_kind look_up(const rule *rules, size_t count, const char *name, size_t length) {
    for (const rule *r = rules; r < rules + count; r++)
        if (matches_any(name, length, r->patterns)) return r->kind;
    return NBF_NAME_UNKNOWN;
}

static bool is_within_router(const char *name) {
    for (const char *dot = name; (dot = strchr(dot, '.')); dot++)
        if (matches_any(name, (size_t)(dot - name), routers)) return true;
    return strstr(name, "router") != NULL;
}

/* The length of a module's name without the number that it has in a list. */
static size_t unnumbered(const char *name, size_t length) {
    size_t end = length;
    while (end > 0 && name[end - 1] >= '0' && name[end - 1] <= '9') end--;
    return end > 0 && end < length && name[end - 1] == '.' ? end - 1 : length;
}

nbf_name_kind nbf_kind_of_name(const char *name) {
    const char *leaf = nbf_leaf_of(name);
    for (size_t i = 0; i < NBF_COUNT(scale_words); i++)
        if (strstr(leaf, scale_words[i])) return NBF_NAME_SCALE;
    if (strstr(leaf, "bias")) return NBF_NAME_BIAS;
    if (is_within_router(name)) return NBF_NAME_ROUTER;
    if (leaf == name || strcmp(leaf, "weight") != 0)
        return look_up(parameters, NBF_COUNT(parameters), name, strlen(name));
    return look_up(modules, NBF_COUNT(modules), name, unnumbered(name, (size_t)(leaf - 1 - name)));
}
