"""roles vectors: what transformers saves of tiny random models, and what each matrix is to them.

Needs numpy, safetensors, torch, transformers and gguf. Saving renames, splits and transposes
tensors, so each is filled with its own number, plus a fraction that grows along K. The saved
values then tell where a tensor came from and which way it lies.
"""

import json
import re
import tempfile
from pathlib import Path

import gguf
import torch
import transformers
from common import setup, write_tsv
from safetensors.torch import load_file
from transformers.pytorch_utils import Conv1D

args, _ = setup(__doc__)

# No two widths are alike, so that a shape shows which axis is K.
HIDDEN, WIDE, EXPERT, VOCABULARY = 64, 160, 48, 200
SIZES = {
    HIDDEN: "hidden_size n_embd d_model embed_dim dim attention_hidden_size",
    WIDE: "intermediate_size intermediate_size_mlp n_inner d_ff dff ffn_dim hidden_dim "
    "encoder_ffn_dim decoder_ffn_dim ffn_hidden_size",
    EXPERT: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size",
    VOCABULARY: "vocab_size",
    1: "num_hidden_layers n_layer n_layers num_layers num_decoder_layers encoder_layers "
    "decoder_layers depth n_group topk_group num_experts_per_tok moe_topk",
    2: "num_experts num_local_experts n_routed_experts moe_num_experts",
    4: "num_attention_heads num_key_value_heads n_head n_heads num_heads encoder_attention_heads "
    "decoder_attention_heads",
    16: "head_dim d_kv kv_channels rotary_dim qk_rope_head_dim qk_nope_head_dim v_head_dim",
    24: "kv_lora_rank q_lora_rank",
    40: "max_position_embeddings n_positions max_source_positions max_target_positions",
    0: "pad_token_id bos_token_id eos_token_id decoder_start_token_id first_k_dense_replace",
}
SWITCH = dict(num_layers=2, num_sparse_encoder_layers=1, encoder_sparse_step=2)
MAMBA = dict(mamba_n_heads=4, mamba_d_head=32, mamba_n_groups=1)

# The class, llama.cpp's name for it, and what else its configuration needs.
FAMILIES = [
    ("LlamaForCausalLM", "LLAMA", {}),
    ("Qwen3ForCausalLM", "QWEN3", dict(tie_word_embeddings=True)),
    ("Gemma2ForCausalLM", "GEMMA2", {}),
    ("Phi3ForCausalLM", "PHI3", {}),
    ("PhiForCausalLM", "PHI2", {}),
    ("GPT2LMHeadModel", "GPT2", {}),
    ("OpenAIGPTLMHeadModel", None, {}),
    ("GPTBigCodeForCausalLM", "STARCODER", {}),
    ("GPTNeoXForCausalLM", "GPTNEOX", {}),
    ("GPTJForCausalLM", None, {}),
    ("CTRLLMHeadModel", None, {}),
    ("BloomForCausalLM", "BLOOM", {}),
    ("FalconForCausalLM", "FALCON", {}),
    ("MptForCausalLM", "MPT", {}),
    ("OPTForCausalLM", None, dict(word_embed_proj_dim=HIDDEN)),
    ("LlamaForSequenceClassification", None, {}),
    ("LlamaModel", None, {}),
    # mixtures of experts
    ("MixtralForCausalLM", None, {}),
    ("Qwen2MoeForCausalLM", "QWEN2MOE", {}),
    ("Qwen3MoeForCausalLM", "QWEN3MOE", {}),
    ("DeepseekV3ForCausalLM", "DEEPSEEK2", {}),
    ("OlmoeForCausalLM", "OLMOE", {}),
    ("GptOssForCausalLM", None, {}),
    ("Llama4ForCausalLM", None, {}),
    ("GraniteMoeForCausalLM", None, {}),
    ("JetMoeForCausalLM", None, dict(kv_channels=8)),
    ("AriaTextForCausalLM", None, {}),
    ("SwitchTransformersForConditionalGeneration", None, SWITCH),
    # state spaces and recurrences
    ("MambaForCausalLM", "MAMBA", {}),
    ("Mamba2ForCausalLM", "MAMBA2", dict(head_dim=32, n_groups=1)),
    ("FalconMambaForCausalLM", None, {}),
    ("JambaForCausalLM", "JAMBA", dict(num_hidden_layers=2, attn_layer_offset=1)),
    ("BambaForCausalLM", None, MAMBA),
    ("RwkvForCausalLM", None, dict(num_hidden_layers=2)),
    # encoders, and encoders with decoders
    ("BertModel", "BERT", {}),
    ("BertForMaskedLM", None, {}),
    ("XLMRobertaModel", None, {}),
    ("DistilBertForSequenceClassification", None, {}),
    ("DebertaV2Model", None, dict(relative_attention=True)),
    ("ModernBertModel", None, {}),
    ("T5ForConditionalGeneration", "T5", {}),
    ("BartForConditionalGeneration", None, {}),
    ("WhisperForConditionalGeneration", None, {}),
    # vision
    ("ViTForImageClassification", None, {}),
    ("SwinModel", None, dict(depths=[1, 1], num_heads=[4, 4])),
    ("ConvNextModel", None, dict(num_stages=1, depths=[1], hidden_sizes=[HIDDEN])),
    ("Dinov2Model", None, {}),
    ("CLIPModel", None, {}),
    ("SiglipModel", None, {}),
    ("LlavaForConditionalGeneration", None, {}),
    ("Qwen3VLMoeForConditionalGeneration", None, {}),
]


def tiny(config_class, more):
    usual = config_class().to_dict()
    settings = {key: size for size, keys in SIZES.items() for key in keys.split() if key in usual}
    for key in config_class.sub_configs:
        part = getattr(config_class(), key)
        if isinstance(getattr(part, "model_type", None), str) and key.startswith(("text", "vis")):
            settings[key] = tiny(type(part), {}) | dict(model_type=part.model_type)
    return settings | more


def truth(model, name, tensor):
    """The role of a tensor in memory, and its axis K if it is a layer."""
    path, _, leaf = name.rpartition(".")
    module = model.get_submodule(path)
    classes = [type(model.get_submodule(path.rsplit(".", up)[0])).__name__ for up in (0, 1)]
    if re.search("Router|Gating", "".join(classes)) or path.endswith(
        ("router", "shared_expert_gate")
    ):
        return "router", None
    if tensor.ndim == 3 and "Experts" in classes[0]:
        assert tensor.shape[1] != tensor.shape[2], name
        narrows = "down" in name or "output" in name
        return "linear", 1 if (tensor.shape[1] == HIDDEN) != narrows else 2
    if isinstance(module, torch.nn.Linear) or leaf == "in_proj_weight":
        return "output" if module is model.get_output_embeddings() else "linear", 1
    if isinstance(module, Conv1D):
        return "linear", 0
    return "embedding" if isinstance(module, torch.nn.Embedding) else "other", None


def mark(model):
    """Fills the tensors, and returns the role that goes with each number."""
    roles, numbers = [], {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        if tensor.ndim < 2 or not tensor.is_floating_point():
            continue
        role, k = truth(model, name, tensor)
        if id(tensor) in numbers:
            first = numbers[id(tensor)]
            roles[first] = "tied" if "output" in (role, roles[first]) else roles[first]
            continue
        numbers[id(tensor)] = len(roles)
        steps = torch.zeros(tensor.shape)
        if k is not None:
            steps.movedim(k, -1)[...] = torch.arange(tensor.shape[k]) / 4096
        tensor.data.copy_(len(roles) + steps)
        roles.append(role)
    return roles


def describe(family, architecture, more):
    model_class = getattr(transformers, family)
    model = model_class(model_class.config_class(**tiny(model_class.config_class, more)))
    roles = mark(model)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        saved = load_file(Path(folder) / "model.safetensors")
        config = json.loads((Path(folder) / "config.json").read_text())
    names = architecture and gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture], 2)
    for name, t in sorted(saved.items()):
        if t.ndim < 2 or not t.is_floating_point():
            continue
        role = roles[int(t.min())]
        layer = role in ("linear", "output")
        lies = "NK" if t.std(-1).max() > 0 else "KN"
        own = names and names.get_name(name, (".weight",))
        row = dict(name=name, shape=t.shape, role=role, lies=lies if layer else None, gguf=own)
        yield dict(family=family) | row, config


def essentials(config):
    keys = ("architectures", "model_type", "hidden_size", "tie_word_embeddings")
    text = {"text_config": essentials(config["text_config"])} if "text_config" in config else {}
    return {key: config[key] for key in keys if key in config} | text


rows = []
for family in FAMILIES:
    for i, (row, config) in enumerate(describe(*family)):
        rows.append(row | dict(config=None if i else json.dumps(essentials(config))))
write_tsv(args.out / "roles.tsv", rows)
print(f"roles: {len(FAMILIES)} families, {len(rows)} tensors")
