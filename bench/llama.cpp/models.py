"""Models with made-up weights and real shapes, quantized by llama-quantize or of random blocks."""

import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod, sqrt
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type


@dataclass(frozen=True)
class Shape:
    name: str
    architecture: str
    tokenizer: str  # one of those in llama.cpp's models/
    blocks: int
    width: int
    heads: int
    kv_heads: int
    head_length: int
    hidden: int
    experts: int = 0
    choices: int = 0
    vocabulary: int | None = None  # the tokenizer is cut to this many


LLAMA_1B = Shape("llama-3.2-1b", "llama", "llama-bpe", 16, 2048, 32, 8, 64, 8192)
LLAMA_1B_PART = Shape("llama-3.2-1b-4", "llama", "llama-spm", 4, 2048, 32, 8, 64, 8192)
SMOLLM2 = Shape("smollm2-135m", "llama", "starcoder", 30, 576, 9, 3, 64, 1536)
# With its own 151,936 tokens, the output layer would outweigh four of its 48 blocks.
QWEN3_30B = Shape("qwen3-30b-a3b-4", "qwen3moe", "llama-spm", 4, 2048, 32, 4, 128, 768, 128, 8)
# Parts of models, with as large a share of their vocabularies, to time at a depth.
QWEN3_4B = Shape("qwen3-4b-4", "qwen3", "llama-spm", 4, 2560, 32, 8, 128, 9728, vocabulary=16896)
GEMMA3_4B = Shape("gemma3-4b-6", "gemma3", "llama-spm", 6, 2560, 8, 4, 256, 10240)
QWEN35_4B = Shape("qwen3.5-4b-4", "qwen35", "llama-spm", 4, 2560, 16, 4, 256, 9216)
# One dense layer stands for the five experts that a token uses.
GLM47_FLASH = Shape(
    "glm-4.7-flash-4", "deepseek2", "llama-spm", 4, 2048, 20, 1, 256, 7680, vocabulary=13184
)

WINDOW = 1024  # of five in six of Gemma 3's blocks
LATENT, QUERY_LATENT, ROTATED = 512, 768, 64
DELTA_LENGTH, CONVOLUTION = 128, 4  # of three in four of Qwen3.5's blocks

LATTICES = ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"]

Shapes = dict[str, tuple[int, ...]]


def latent_attention(s: Shape) -> Shapes:
    return {
        "attn_q_a.weight": (QUERY_LATENT, s.width),
        "attn_q_a_norm.weight": (QUERY_LATENT,),
        "attn_q_b.weight": (s.heads * s.head_length, QUERY_LATENT),
        "attn_kv_a_mqa.weight": (LATENT + ROTATED, s.width),
        "attn_kv_a_norm.weight": (LATENT,),
        "attn_k_b.weight": (s.heads, LATENT, s.head_length - ROTATED),
        "attn_v_b.weight": (s.heads, s.head_length, LATENT),
        "attn_output.weight": (s.width, s.heads * s.head_length),
    }


def delta_net(s: Shape) -> Shapes:
    """It has as many heads of keys as attention has heads, and twice as many of values."""
    values = 2 * s.heads * DELTA_LENGTH
    return {
        "attn_qkv.weight": (2 * values, s.width),
        "attn_gate.weight": (values, s.width),
        "ssm_conv1d.weight": (2 * values, CONVOLUTION),
        "ssm_dt.bias": (2 * s.heads,),
        "ssm_a": (2 * s.heads,),
        "ssm_beta.weight": (2 * s.heads, s.width),
        "ssm_alpha.weight": (2 * s.heads, s.width),
        "ssm_norm.weight": (DELTA_LENGTH,),
        "ssm_out.weight": (s.width, values),
    }


def attention(s: Shape, index: int) -> Shapes:
    if s.architecture == "deepseek2":
        return latent_attention(s)
    if s.architecture == "qwen35" and index % 4 < 3:
        return delta_net(s)
    queries, keys = s.heads * s.head_length, s.kv_heads * s.head_length
    shapes: Shapes = {
        "attn_q.weight": (queries * (2 if s.architecture == "qwen35" else 1), s.width),
        "attn_k.weight": (keys, s.width),
        "attn_v.weight": (keys, s.width),
        "attn_output.weight": (s.width, queries),
    }
    if s.architecture != "llama":
        shapes["attn_q_norm.weight"] = shapes["attn_k_norm.weight"] = (s.head_length,)
    return shapes


def feed_forward(s: Shape) -> Shapes:
    stack, suffix = ((s.experts,), "_exps") if s.experts else ((), "")
    shapes: Shapes = {
        f"ffn_gate{suffix}.weight": (*stack, s.hidden, s.width),
        f"ffn_up{suffix}.weight": (*stack, s.hidden, s.width),
        f"ffn_down{suffix}.weight": (*stack, s.width, s.hidden),
    }
    return shapes | ({"ffn_gate_inp.weight": (s.experts, s.width)} if s.experts else {})


def tensors(s: Shape, tokens: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    """A model with no output layer of its own ties it to the embedding."""
    other_norms = {"gemma3": "post_attention ffn post_ffw", "qwen35": "post_attention"}
    norms = ["attn", *other_norms.get(s.architecture, "ffn").split()]
    yield "token_embd.weight", (tokens, s.width)
    yield "output_norm.weight", (s.width,)
    if s.experts:
        yield "output.weight", (tokens, s.width)
    for index in range(s.blocks):
        for name in norms:
            yield f"blk.{index}.{name}_norm.weight", (s.width,)
        for name, shape in (attention(s, index) | feed_forward(s)).items():
            yield f"blk.{index}.{name}", shape


def describe_attention(writer: gguf.GGUFWriter, s: Shape) -> None:
    latent = s.architecture == "deepseek2"
    writer.add_head_count(s.heads)
    writer.add_head_count_kv(s.kv_heads)
    writer.add_key_length(LATENT + ROTATED if latent else s.head_length)
    writer.add_value_length(LATENT if latent else s.head_length)
    if s.architecture == "gemma3":
        writer.add_sliding_window(WINDOW)
    if latent:
        writer.add_q_lora_rank(QUERY_LATENT)
        writer.add_kv_lora_rank(LATENT)
        writer.add_key_length_mla(s.head_length)
        writer.add_value_length_mla(s.head_length)
        writer.add_rope_dimension_count(ROTATED)
        writer.add_leading_dense_block_count(s.blocks)
        writer.add_expert_feed_forward_length(s.hidden)
        writer.add_expert_shared_count(0)
    if s.architecture == "qwen35":
        writer.add_rope_dimension_count(ROTATED)
        writer.add_rope_dimension_sections([11, 11, 10, 0])
        writer.add_ssm_conv_kernel(CONVOLUTION)
        writer.add_ssm_state_size(DELTA_LENGTH)
        writer.add_ssm_group_count(s.heads)
        writer.add_ssm_time_step_rank(2 * s.heads)
        writer.add_ssm_inner_size(2 * s.heads * DELTA_LENGTH)


def describe(writer: gguf.GGUFWriter, s: Shape, source: Path) -> int:
    """Adds the hyperparameters and the tokenizer, and returns the number of tokens."""
    writer.add_context_length(1 << 17)
    writer.add_block_count(s.blocks)
    writer.add_embedding_length(s.width)
    writer.add_feed_forward_length(s.hidden)
    describe_attention(writer, s)
    writer.add_layer_norm_rms_eps(1e-5)
    if s.experts:
        writer.add_expert_count(s.experts)
        writer.add_expert_used_count(s.choices)
        writer.add_expert_feed_forward_length(s.hidden)
    fields = gguf.GGUFReader(source / "models" / f"ggml-vocab-{s.tokenizer}.gguf").fields
    for key, field in fields.items():
        if key.startswith("tokenizer.ggml."):
            value = field.contents()
            cut = value[: s.vocabulary] if isinstance(value, list) else value
            writer.add_key_value(key, cut, *field.types)
    return s.vocabulary or len(fields["tokenizer.ggml.tokens"].data)


def type_of(name: str) -> np.dtype:
    exact = re.search(r"norm|gate_inp|ssm_(a$|dt|conv)", name)
    return np.dtype(np.float32 if exact else np.float16)


def deviation_of(name: str, shape: tuple[int, ...]) -> float:
    """The embedding outweighs what the blocks add, so that tokens choose different experts."""
    return 1 if "embd" in name else 0.5 / sqrt(shape[-1])


def made_up(name: str, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    if "norm" in name:
        return np.ones(shape, type_of(name))
    if name.endswith("ssm_a"):  # minus the rate at which a state fades
        return np.full(shape, -0.05, type_of(name))
    values = random.standard_normal(shape, np.float32) * deviation_of(name, shape)
    return values.astype(type_of(name))


def write_dense(s: Shape, source: Path, path: Path) -> None:
    """`source` is llama.cpp's folder. Only one tensor is in memory at a time."""
    writer = gguf.GGUFWriter(path, s.architecture)
    shapes = dict(tensors(s, describe(writer, s, source)))
    for name, shape in shapes.items():
        writer.add_tensor_info(name, shape, type_of(name), prod(shape) * type_of(name).itemsize)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    random = np.random.default_rng(1)
    for name, shape in shapes.items():
        writer.write_tensor_data(made_up(name, shape, random))
    writer.close()


def with_factor(blocks: np.ndarray, kind: Type, factor: float) -> np.ndarray:
    """A lattice's block begins with its f16, or in IQ1_M, has it in its last four top nibbles."""
    bits, halves = np.float16(factor).view(np.uint16), blocks.view(np.uint16)
    if kind == Type.IQ1_M:
        halves[..., -4:] = halves[..., -4:] & 0xFFF | bits >> np.arange(0, 16, 4) << 12 & 0xF000
    else:
        halves[..., 0] = bits
    return blocks


def random_lattice(
    name: str, shape: tuple[int, ...], kind: Type, random: np.random.Generator
) -> np.ndarray:
    """Random blocks, since llama-quantize takes many minutes to search for a model's points."""
    length, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (prod(shape) // length, size), np.uint8)
    unscaled = gguf.quants.dequantize(with_factor(blocks[:64], kind, 1), kind).std()
    return with_factor(blocks, kind, deviation_of(name, shape) / unscaled).reshape(*shape[:-1], -1)


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_lattice(s: Shape, kind: Type, source: Path, path: Path) -> None:
    writer, random = gguf.GGUFWriter(path, s.architecture), np.random.default_rng(1)
    for name, shape in tensors(s, describe(writer, s, source)):
        if type_of(name) == np.float32:
            writer.add_tensor(name, made_up(name, shape, random))
        else:
            writer.add_tensor(name, random_lattice(name, shape, kind, random), raw_dtype=kind)
    finish(writer)


def quantized(s: Shape, kind: str, source: Path, tools: Path, folder: Path) -> Path:
    """The model's file in `folder`, which is made if it is not there.

    `kind` is one of llama-quantize's mixtures, or "all-" and one of ggml's types."""
    path, dense, part = (folder / f"{s.name}-{end}.gguf" for end in (kind, "dense", "part"))
    if path.exists():
        return path
    print(f"== making {path.name}", file=sys.stderr)
    arguments = [str(dense), str(part), kind]
    if (only := kind.removeprefix("all-")) != kind:
        arguments = [
            "--tensor-type",
            f".*={only}",
            "--token-embedding-type",
            only,
            *arguments[:2],
            "Q8_0",
        ]
    folder.mkdir(parents=True, exist_ok=True)
    if only in LATTICES:
        write_lattice(s, Type[only.upper()], source, part)
        return part.rename(path)
    try:
        write_dense(s, source, dense)
        subprocess.run([tools / "llama-quantize", *arguments], check=True, capture_output=True)
        return part.rename(path)
    finally:
        dense.unlink(missing_ok=True)


def bytes_per_token(s: Shape, model: Path) -> int:
    """What a token reads of the weights. It is kept beside the model, which is slow to open."""
    note = model.with_suffix(".bytes")
    if not note.exists() or note.stat().st_mtime < model.stat().st_mtime:
        sizes = {t.name: int(t.n_bytes) for t in gguf.GGUFReader(model).tensors}
        if "output.weight" in sizes:
            del sizes["token_embd.weight"]
        used = (n * s.choices // s.experts if "_exps" in name else n for name, n in sizes.items())
        note.write_text(str(sum(used)))
    return int(note.read_text())
