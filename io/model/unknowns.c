/* The settings and tensors that nibfold knows, from each writer's source. Each is read somewhere in
 * io/, or says how the weights were found, which layers were left out, or what becomes of
 * activations. Any other may change what a weight means. */
#include "io/model/doubts.h"

#define UNDER(method) (1u << NBF_METHOD_##method)

enum {
    GPTQ_OR_AWQ = UNDER(UNNAMED) | UNDER(GPTQ) | UNDER(AWQ) | UNDER(AUTO_ROUND),
    FP8 = UNDER(UNNAMED) | UNDER(FP8) | UNDER(FBGEMM) | UNDER(AUTO_ROUND),
    ANY = UNDER(LACKED) - 1
};

/* The keys are patterns for nbf_name_matches. */
// clang-format off
static const struct {
    unsigned methods;
    const char *keys;
} writers[] = {
    /* transformers and vLLM; and the rotations, which rotations.c judges */
    {ANY,
     "quant_method format bits group_size modules_to_not_convert modules_to_convert ignore "
     "ignored_layers dequantize kv_cache_scheme quantization_config rotation rotation_config "
     "hadamard_config spinquant_config transform_config"},
    /* AutoGPTQ, optimum and transformers */
    {GPTQ_OR_AWQ,
     "sym desc_act static_groups act_group_aware damp_percent true_sequential checkpoint_format "
     "is_marlin_format model_name_or_path model_file_base_name dataset tokenizer meta backend "
     "model_seqlen batch_size pad_token_id max_input_length cache_block_outputs "
     "block_name_to_quantize modules_in_block_to_quantize module_name_preceding_first_block "
     "use_cuda_fp16 use_exllama disable_exllama exllama_config"},
    /* AutoAWQ and transformers */
    {GPTQ_OR_AWQ,
     "w_bit q_group_size version zero_point do_fuse fuse_max_seq_len modules_to_fuse"},
    /* GPTQModel */
    {GPTQ_OR_AWQ | UNDER(FP8) | UNDER(BITSANDBYTES),
     "method checkpoint_format sym desc_act dynamic lm_head pack_dtype activation meta "
     "damp_auto_increment"},
    {UNDER(FP8), "weight_scale_method weight_scale_semantics"},
    {UNDER(BITSANDBYTES), "block_size compress_statistics"},
    /* auto-round */
    {GPTQ_OR_AWQ | UNDER(FP8) | UNDER(COMPRESSED_TENSORS),
     "autoround_version provider packing_format model_free sym data_type scale_dtype "
     "extra_config regex_config act_bits act_data_type act_dynamic act_group_size act_sym "
     "static_kv_* static_attention_* attention_input_activations fp8_dtype_flavor amp batch_size "
     "train_bs dataset iters lr minmax_lr nsamples n_samples seqlen gradient_accumulate_steps "
     "low_gpu_mem_usage enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input "
     "use_quant_input supported_types quant_block_list to_quant_block_names "
     "block_name_to_quantize"},
    /* compressed-tensors. A sparse weight has tensors of other names. */
    {UNDER(UNNAMED) | UNDER(COMPRESSED_TENSORS),
     "config_groups quantization_status global_compression_ratio version "
     "run_compressed use_optimized_inference sparsity_config moe_sparsity_config global_sparsity "
     "sparsity_structure registry_requires_subclass targets"},
    /* transformers, and the publishers of FP8 models */
    {FP8,
     "weight_block_size activation_scheme activation_scale_ub fmt scale_fmt expert_dtype "
     "store_dtype mxfp4_block_size qformat_weight qscheme_act qscheme_weight block_size_out "
     "block_size_in"},
    {UNDER(BITSANDBYTES),
     "load_in_4bit load_in_8bit _load_in_4bit _load_in_8bit bnb_4bit_compute_dtype "
     "bnb_4bit_quant_storage bnb_4bit_quant_type bnb_4bit_use_double_quant llm_int8_*"},
    /* mlx-lm and mlx-vlm */
    {UNDER(UNNAMED), "mode moe_quant_algo moe_quant_format"},
};

/* Of one layer in GPTQModel's `dynamic`, or auto-round's `extra_config`. */
static const char override_keys[] =
    "bits group_size sym desc_act static_groups act_group_aware pack_dtype mse damp_percent "
    "damp_auto_increment fallback failsafe gptaq foem hessian smooth smoother fmt format "
    "weight_scale_method data_type scale_dtype act_bits act_data_type act_dynamic act_group_size "
    "act_sym in_blocks fixed_by_user";

/* Of one of compressed-tensors' groups, and of its `weights`. */
static const char group_keys[] = "targets weights input_activations output_activations format";
static const char scheme_keys[] =
    "num_bits type symmetric strategy group_size block_structure actorder dynamic scale_dtype "
    "zp_dtype observer observer_kwargs";

static const char mlx_layer_keys[] = "bits group_size mode global_scale";

static const char comfyui_layer_keys[] = "format full_precision_matrix_mult orig_dtype";

/* A tensor in the module of a quantized weight, that its family does not take, is in doubt if its
 * name has one of these words, unless it is one of those that belong to activations. */
static const char *const tensor_words[] = {"weight", "scale", "zero", "offset", "smooth", "sign", "rot",
                                           "had", "perm", "quant", "codebook", "lora"};
static const char activation_tensors[] =
    "input_scale* input_zero_point input_global_scale output_scale output_zero_point "
    "output_global_scale activation_scale act_scale scale_input qscale_act q_scale k_scale v_scale "
    "kv_scale prob_scale k_zero_point v_zero_point";
// clang-format on

static nbf_status unknown(nbf_doubts *d, const char *target, const char *cause) {
    return nbf_doubt(d, &d->unknown, target, cause);
}

static bool is_among(const char *key, const char *known) {
    return !strchr(key, '.') && nbf_name_matches(key, known);
}

/* `settings` are those of `target` or, if that is NULL, of the targets of `group`. */
static nbf_status check_keys(nbf_doubts *d, json_t *settings, const char *known, const char *target,
                             const json_t *group) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(settings, key, value) {
        if (!nbf_is_on(value) || is_among(key, known)) continue;
        NBF_TRY(target ? unknown(d, target, key) : nbf_doubt_targets(d, &d->unknown, group, key));
    }
    return NBF_OK;
}

static nbf_status check_layers(nbf_doubts *d, json_t *layers, const char *known) {
    const char *target = NULL;
    json_t *own = NULL;
    json_object_foreach(layers, target, own) { NBF_TRY(check_keys(d, own, known, target, NULL)); }
    return NBF_OK;
}

static nbf_status check_groups(nbf_doubts *d, json_t *groups) {
    const char *name = NULL;
    json_t *group = NULL;
    json_object_foreach(groups, name, group) {
        NBF_TRY(check_keys(d, group, group_keys, NULL, group));
        NBF_TRY(check_keys(d, json_object_get(group, "weights"), scheme_keys, NULL, group));
    }
    return NBF_OK;
}

static bool is_known(const char *key, nbf_method method) {
    for (size_t i = 0; i < NBF_COUNT(writers); i++)
        if (writers[i].methods >> method & 1 && is_among(key, writers[i].keys)) return true;
    return false;
}

/* MLX keeps the settings of single layers among the others. */
static bool names_a_layer(const nbf_model *m, const char *key, const json_t *value) {
    char weight[1024];
    snprintf(weight, sizeof weight, "%s.weight", key);
    return (json_is_object(value) || json_is_true(value)) &&
           (strchr(key, '.') || nbf_find_stored(&m->contents, weight) || nbf_kind_of_name(weight));
}

/* What MLX converts may keep the settings of its source, which no longer hold. */
static nbf_status check_settings(nbf_doubts *d) {
    const nbf_settings *s = &d->model->settings;
    const bool converted = *nbf_method_name(s) && s->mlx != s->all && nbf_setting(s->mlx, "bits");
    const nbf_method method = converted ? NBF_METHOD_UNNAMED : s->method;
    json_t *all = converted ? s->mlx : s->all, *value = NULL;
    const char *key = NULL;
    json_object_foreach(all, key, value) {
        if (!nbf_is_on(value) || is_known(key, method)) continue;
        const bool own = method == NBF_METHOD_UNNAMED && names_a_layer(d->model, key, value);
        NBF_TRY(own ? check_keys(d, value, mlx_layer_keys, key, NULL) : unknown(d, "", key));
    }
    NBF_TRY(check_layers(d, json_object_get(all, "dynamic"), override_keys));
    NBF_TRY(check_layers(d, json_object_get(all, "extra_config"), override_keys));
    return check_groups(d, json_object_get(all, "config_groups"));
}

/* ComfyUI's settings are JSON: a layer's in a tensor, or those of all in the file's metadata. What
 * cannot be parsed is unknown as a whole. */
static nbf_status check_comfyui(nbf_doubts *d, const void *text, size_t bytes, const char *target,
                                const char *source) {
    json_t *settings = NULL;
    nbf_status status = nbf_json_parse(text, bytes, &settings, NULL);
    if (status == NBF_NO_MEMORY) return nbf_no_memory(bytes, d->error);
    if (status != NBF_OK) return unknown(d, target, source);
    status = *target ? check_keys(d, settings, comfyui_layer_keys, target, NULL)
                     : check_layers(d, json_object_get(settings, "layers"), comfyui_layer_keys);
    json_decref(settings);
    return status;
}

static nbf_status check_metadata(nbf_doubts *d) {
    static const char key[] = "_quantization_metadata";
    json_t *metadata = NULL;
    NBF_TRY(nbf_parse_attachment(&d->model->contents, NBF_METADATA_KEY, &metadata, d->error));
    const char *text = nbf_json_text(metadata, key);
    const nbf_status status = *text ? check_comfyui(d, text, strlen(text), "", key) : NBF_OK;
    json_decref(metadata);
    return status;
}

/* A router has parameters of its own. */
static nbf_status check_tensor(nbf_doubts *d, const nbf_entry *e) {
    const char *name = e->about.name, *leaf = nbf_leaf_of(name);
    char sibling[1024];
    const int length = snprintf(sibling, sizeof sibling, "%.*sweight", (int)(leaf - name), name);
    if ((size_t)length >= sizeof sibling) return NBF_OK; /* no quantized layer has such a name */
    const nbf_entry *weight = nbf_find_entry(d->model, sibling);
    if (!weight || weight == e || leaf == name || !weight->recipe ||
        weight->kind == NBF_NAME_ROUTER)
        return NBF_OK;
    sibling[leaf - 1 - name] = '\0';
    if (strcmp(leaf, "comfy_quant") == 0)
        return check_comfyui(d, e->stored->data, e->stored->bytes, sibling, leaf);
    if (!e->about.bytes || is_among(leaf, activation_tensors)) return NBF_OK;
    for (size_t i = 0; i < NBF_COUNT(tensor_words); i++)
        if (strstr(leaf, tensor_words[i])) return unknown(d, sibling, leaf);
    return NBF_OK;
}

nbf_status nbf_doubt_unknowns(nbf_doubts *d) {
    const nbf_model *m = d->model;
    bool quantized = false;
    for (const nbf_entry *e = m->entries; e < m->entries + m->count; e++) {
        quantized = quantized || e->recipe;
        NBF_TRY(check_tensor(d, e));
    }
    if (!quantized) return NBF_OK;
    NBF_TRY(check_metadata(d));
    return check_settings(d);
}
