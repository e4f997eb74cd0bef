"""Models with made-up weights and real shapes, quantized by llama-quantize."""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path

import gguf
import numpy as np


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


LLAMA_1B = Shape("llama-3.2-1b", "llama", "llama-bpe", 16, 2048, 32, 8, 64, 8192)
LLAMA_1B_PART = Shape("llama-3.2-1b-4", "llama", "llama-spm", 4, 2048, 32, 8, 64, 8192)
SMOLLM2 = Shape("smollm2-135m", "llama", "starcoder", 30, 576, 9, 3, 64, 1536)
# With its own 151,936 tokens, the output layer would outweigh four of its 48 blocks.
QWEN3_30B = Shape("qwen3-30b-a3b-4", "qwen3moe", "llama-spm", 4, 2048, 32, 4, 128, 768, 128, 8)


def tensors(s: Shape, tokens: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    """A model with no output layer of its own ties it to the embedding."""
    queries, keys = s.heads * s.head_length, s.kv_heads * s.head_length
    stack, suffix = ((s.experts,), "_exps") if s.experts else ((), "")
    block: dict[str, tuple[int, ...]] = {
        "attn_norm": (s.width,),
        "attn_q": (queries, s.width),
        "attn_k": (keys, s.width),
        "attn_v": (keys, s.width),
        "attn_output": (s.width, queries),
        "ffn_norm": (s.width,),
        f"ffn_gate{suffix}": (*stack, s.hidden, s.width),
        f"ffn_up{suffix}": (*stack, s.hidden, s.width),
        f"ffn_down{suffix}": (*stack, s.width, s.hidden),
    }
    yield "token_embd.weight", (tokens, s.width)
    yield "output_norm.weight", (s.width,)
    if s.experts:
        yield "output.weight", (tokens, s.width)
        block["ffn_gate_inp"] = (s.experts, s.width)
        block["attn_q_norm"] = block["attn_k_norm"] = (s.head_length,)
    for index in range(s.blocks):
        for name, shape in block.items():
            yield f"blk.{index}.{name}.weight", shape


def describe(writer: gguf.GGUFWriter, s: Shape, source: Path) -> int:
    """Adds the hyperparameters and the tokenizer, and returns the number of tokens."""
    writer.add_context_length(8192)
    writer.add_block_count(s.blocks)
    writer.add_embedding_length(s.width)
    writer.add_feed_forward_length(s.hidden)
    writer.add_head_count(s.heads)
    writer.add_head_count_kv(s.kv_heads)
    writer.add_key_length(s.head_length)
    writer.add_value_length(s.head_length)
    writer.add_layer_norm_rms_eps(1e-5)
    if s.experts:
        writer.add_expert_count(s.experts)
        writer.add_expert_used_count(s.choices)
        writer.add_expert_feed_forward_length(s.hidden)
    fields = gguf.GGUFReader(source / "models" / f"ggml-vocab-{s.tokenizer}.gguf").fields
    for key, field in fields.items():
        if key.startswith("tokenizer.ggml."):
            writer.add_key_value(key, field.contents(), *field.types)
    return len(fields["tokenizer.ggml.tokens"].data)


def type_of(name: str) -> np.dtype:
    return np.dtype(np.float32 if "norm" in name or "gate_inp" in name else np.float16)


def made_up(name: str, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    """The embedding outweighs what the blocks add, so that tokens choose different experts."""
    if "norm" in name:
        return np.ones(shape, type_of(name))
    deviation = 1 if "embd" in name else 0.5 / shape[-1] ** 0.5
    return (random.standard_normal(shape, np.float32) * deviation).astype(type_of(name))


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
