"""Tiny mixtures of experts, and what their experts get and give in a forward pass of transformers.

Qwen3-MoE saves each expert's own matrices, and gpt-oss mirrored stacks with biases. The experts'
weights are int4 codes times powers of two, so that packing them changes no value.

Needs numpy, torch, transformers and safetensors.
"""

import shutil

import torch
from common import setup, write_set
from transformers import AutoModelForCausalLM, GptOssConfig, Qwen3MoeConfig

args, _ = setup(__doc__)
torch.manual_seed(args.seed)
SHARED = dict(
    vocab_size=16,
    num_hidden_layers=1,
    num_attention_heads=2,
    num_key_value_heads=1,
    head_dim=8,
    num_experts_per_tok=2,
    initializer_range=0.2,
)
CONFIGS = {
    "qwen3_moe": Qwen3MoeConfig(hidden_size=32, moe_intermediate_size=40, num_experts=5, **SHARED),
    "gpt_oss": GptOssConfig(hidden_size=32, intermediate_size=40, num_local_experts=4, **SHARED),
}


def exact_weights(experts, n, k):
    """Every block of 32 along K has both extreme codes, which fixes its scale."""
    codes = torch.randint(-8, 8, (experts, n, k))
    codes[..., 0::32], codes[..., 1::32] = -8, 7
    return codes * 2.0 ** -torch.randint(4, 7, (experts, n, 1))


rows, tensors = [], {}
for name, config in CONFIGS.items():
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()
    experts = model.model.layers[0].mlp.experts
    for weight in (experts.gate_up_proj, experts.down_proj):
        upright = weight.data.transpose(1, 2) if name == "gpt_oss" else weight.data
        upright.copy_(exact_weights(*upright.shape))
    for field, bias in experts.named_parameters():
        if field.endswith("bias"):
            bias.data.normal_()
    folder = args.out / "experts" / name
    shutil.rmtree(folder, ignore_errors=True)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    for path in folder.iterdir():
        path.chmod(0o644)

    def record(_, inputs, y, name=name):
        for field, value in zip(("x", "ids", "weights", "y"), (*inputs, y), strict=True):
            tensors[f"{name}.{field}"] = (value.int() if field == "ids" else value).numpy()

    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, experts_implementation="eager"
    )
    model.model.layers[0].mlp.experts.register_forward_hook(record)
    with torch.no_grad():
        model(torch.randint(0, 16, (1, 13)))
    rows.append(dict(name=name, experts=experts.num_experts, inner=40))
write_set(args, "experts", rows, tensors)
