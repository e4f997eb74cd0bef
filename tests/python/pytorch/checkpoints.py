"""Tiny random models, saved as each family of quantized checkpoints beside their dense twins."""

import json

import numpy as np
import torch
import transformers as tf
from safetensors.torch import load_file, save_file

GROUP = 32
_SIZES = dict(vocab_size=160, hidden_size=64, intermediate_size=96, num_hidden_layers=2)
_DECODER = dict(_SIZES, num_attention_heads=4, num_key_value_heads=2, eos_token_id=None)
_MIXTURE = dict(_DECODER, num_experts_per_tok=2, num_local_experts=4)

MODELS = {
    "llama": lambda: tf.LlamaForCausalLM(tf.LlamaConfig(**_DECODER, tie_word_embeddings=True)),
    "qwen3": lambda: tf.Qwen3ForCausalLM(tf.Qwen3Config(**_DECODER, head_dim=32)),
    "qwen3_moe": lambda: tf.Qwen3MoeForCausalLM(
        tf.Qwen3MoeConfig(**_MIXTURE, moe_intermediate_size=32)
    ),
    "mixtral": lambda: tf.MixtralForCausalLM(tf.MixtralConfig(**_MIXTURE, sliding_window=5)),
    "gpt2": lambda: tf.GPT2LMHeadModel(
        tf.GPT2Config(
            vocab_size=160, n_embd=64, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=None
        )
    ),
    "bert": lambda: tf.BertForMaskedLM(tf.BertConfig(**_SIZES, num_attention_heads=4)),
    "t5": lambda: tf.T5ForConditionalGeneration(
        tf.T5Config(
            vocab_size=160,
            d_model=64,
            d_kv=16,
            d_ff=96,
            num_layers=2,
            num_heads=4,
            feed_forward_proj="gated-gelu",
            decoder_start_token_id=0,
            eos_token_id=None,
        )
    ),
}

# Each has something that the others lack, which the comment names.
ODD_MODELS = {
    # An embedding with its own forward.
    "gemma3": lambda: tf.Gemma3ForCausalLM(
        tf.Gemma3TextConfig(**_DECODER, head_dim=16, sliding_window=5)
    ),
    # Linear layers with theirs.
    "falcon": lambda: tf.FalconForCausalLM(
        tf.FalconConfig(
            vocab_size=160,
            hidden_size=64,
            num_hidden_layers=2,
            num_attention_heads=4,
            eos_token_id=None,
        )
    ),
    # Mirrored experts with biases, and sinks.
    "gpt_oss": lambda: tf.GptOssForCausalLM(
        tf.GptOssConfig(**_MIXTURE, head_dim=16, sliding_window=5)
    ),
    # A soft cap.
    "gemma2": lambda: tf.Gemma2ForCausalLM(
        tf.Gemma2Config(**_DECODER, head_dim=16, attn_logit_softcapping=0.1)
    ),
    # Experts that go through bmm.
    "llama4": lambda: tf.Llama4ForCausalLM(
        tf.Llama4TextConfig(**_MIXTURE, head_dim=16, intermediate_size_mlp=96)
    ),
    # Experts that are taken from their stack one by one.
    "jetmoe": lambda: tf.JetMoeForCausalLM(
        tf.JetMoeConfig(
            **_SIZES, kv_channels=16, num_key_value_heads=2, num_local_experts=4, eos_token_id=None
        )
    ),
    # A layer's weight that another module multiplies by.
    "mamba": lambda: tf.MambaForCausalLM(
        tf.MambaConfig(vocab_size=160, hidden_size=64, num_hidden_layers=2, eos_token_id=None)
    ),
    # A weight that the loader splits in three.
    "nomic_bert": lambda: tf.NomicBertForMaskedLM(
        tf.NomicBertConfig(**_SIZES, num_attention_heads=4)
    ),
}


def dense(name):
    """With weights large enough, and biases uneven enough, that a wrong one shows."""
    torch.manual_seed(0)
    model = (MODELS | ODD_MODELS)[name]().eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * 0.08
    return model


def inputs(padded=False):
    ids = torch.randint(1, 160, (2, 9), generator=torch.Generator().manual_seed(1))
    mask = torch.ones_like(ids)
    mask[0, :3] = not padded
    return {"input_ids": ids, "attention_mask": mask}


@torch.no_grad()
def logits(model, padded=False):
    x = inputs(padded)
    more = {"decoder_input_ids": x["input_ids"]} if model.config.is_encoder_decoder else {}
    return model(**x, **more).logits[x["attention_mask"].bool()]


def assert_same_model(model, reference):
    assert type(model) is type(reference)
    for padded in (False, True):
        torch.testing.assert_close(
            logits(model, padded), logits(reference, padded), atol=1e-4, rtol=0
        )
        if reference.can_generate():
            texts = [
                m.generate(**inputs(padded), max_new_tokens=6, do_sample=False)
                for m in (model, reference)
            ]
            assert torch.equal(*texts)


def _words(fields, order=range(8)):
    """Eight 4-bit fields of the last axis to an int32."""
    eights = fields.numpy().astype(np.uint32).reshape(*fields.shape[:-1], -1, 8)[..., list(order)]
    return torch.from_numpy(
        (eights << np.arange(0, 32, 4, dtype=np.uint32)).sum(-1, np.uint32).view(np.int32)
    )


def _round(w, groups):
    """Codes [N, K], zero points and scales [N, K / GROUP], and the values that they stand for."""
    blocks = w[:, groups.argsort(stable=True)].unflatten(1, (-1, GROUP))
    scales = ((blocks.amax(2) - blocks.amin(2)) / 15).half()
    zeros = (-blocks.amin(2) / scales).round().clamp(1, 15)
    codes = (w / scales[:, groups] + zeros[:, groups]).round().clamp(0, 15)
    return codes, zeros, scales, (codes - zeros[:, groups]) * scales[:, groups]


def _groups(w):
    return torch.arange(w.shape[1]) // GROUP


def gptq(w, shuffled=False):
    groups = _groups(w)[torch.randperm(w.shape[1])] if shuffled else _groups(w)
    codes, zeros, scales, values = _round(w, groups)
    parts = dict(
        qweight=_words(codes).T, qzeros=_words(zeros.T - 1), scales=scales.T, g_idx=groups.int()
    )
    return (
        parts,
        values,
        dict(quant_method="gptq", bits=4, group_size=GROUP, sym=False, desc_act=shuffled),
    )


def awq(w):
    codes, zeros, scales, values = _round(w, _groups(w))
    order = (0, 2, 4, 6, 1, 3, 5, 7)
    parts = dict(qweight=_words(codes.T, order), qzeros=_words(zeros.T, order), scales=scales.T)
    return (
        parts,
        values,
        dict(quant_method="awq", bits=4, group_size=GROUP, zero_point=True, version="gemm"),
    )


def mlx(w):
    codes, zeros, scales, _ = _round(w, groups := _groups(w))
    biases = (-zeros * scales).half()
    parts = dict(weight=_words(codes).view(torch.uint32), scales=scales, biases=biases)
    return parts, codes * scales[:, groups] + biases[:, groups], dict(bits=4, group_size=GROUP)


def fp8(w):
    scales = w.unflatten(1, (-1, GROUP)).unflatten(0, (-1, GROUP)).abs().amax((1, 3)) / 448
    spread = scales.repeat_interleave(GROUP, 0).repeat_interleave(GROUP, 1)
    codes = (w / spread).to(torch.float8_e4m3fn)
    settings = dict(quant_method="fp8", weight_block_size=[GROUP, GROUP])
    return dict(weight=codes, weight_scale_inv=scales), codes.float() * spread, settings


def nf4(w):
    """By bitsandbytes itself."""
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    codes, state = quantize_4bit(w.contiguous(), blocksize=GROUP, quant_type="nf4")
    parts = {f"weight.{name}": part for name, part in state.as_dict(packed=True).items()}
    settings = dict(quant_method="bitsandbytes", load_in_4bit=True, bnb_4bit_quant_type="nf4")
    return dict(parts, weight=codes), dequantize_4bit(codes, state), settings


def compressed_tensors(w):
    scales = (w.unflatten(1, (-1, GROUP)).abs().amax(2) / 7).half()
    codes = (w / scales[:, _groups(w)]).round()
    parts = dict(
        weight_packed=_words(codes + 8), weight_scale=scales, weight_shape=torch.tensor(w.shape)
    )
    weights = dict(num_bits=4, type="int", symmetric=True, strategy="group", group_size=GROUP)
    groups = {"group_0": dict(targets=["Linear"], weights=weights)}
    settings = dict(
        quant_method="compressed-tensors", format="pack-quantized", config_groups=groups
    )
    return parts, codes * scales[:, _groups(w)], settings


FAMILIES = {f.__name__: f for f in (gptq, awq, mlx, fp8, nf4, compressed_tensors)}
FAMILIES["act_order"] = lambda w: gptq(w, shuffled=True)


def edit(folder, change):
    """Has `change` alter the tensors and the configuration."""
    tensors = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}
    config = json.loads((folder / "config.json").read_text())
    change(tensors, config)
    tensors = {name: t.contiguous().clone() for name, t in tensors.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))


def save_quantized(name, family, folder):
    """Returns the dequantized model, as transformers loads it."""
    model, twin, values = dense(name), folder / "twin", {}
    for place in (folder, twin):
        model.save_pretrained(place)

    def quantize(tensors, config):
        for key, w in list(tensors.items()):
            table = any(word in key for word in ("embed", "wte", "wpe", "shared", "relative"))
            if w.ndim != 2 or w.shape[0] % GROUP or w.shape[1] % GROUP or table and family != "mlx":
                continue
            turned = ".c_" in key
            parts, exact, settings = FAMILIES[family](w.T if turned else w)
            values[key] = exact.T if turned else exact
            del tensors[key]
            tensors.update({key.removesuffix("weight") + end: t for end, t in parts.items()})
            config["quantization" if family == "mlx" else "quantization_config"] = settings

    edit(folder, quantize)
    edit(twin, lambda tensors, _: tensors.update(values))
    assert values
    return type(model).from_pretrained(twin)
