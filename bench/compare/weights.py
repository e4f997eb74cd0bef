"""The weights that every contender gets: random GGUF blocks in the shapes of real models."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Format:
    number: int  # ggml's
    values: int  # in a block
    size: int  # of a block, in bytes
    scale_at: int | None  # where its f16 scale lies, if it has one
    mean_code: float = 0  # if an f16 for the minimums follows the scale
    bytes_like: tuple[int, int, int] = (1, 118, 122)  # without one: how many lead, and their range

    @property
    def is_lattice(self) -> bool:
        return self.number in (16, 17, 18, 19, 21, 22, 29)


FORMATS = {
    "f16": Format(1, 1, 2, 0),
    "q4_0": Format(2, 32, 18, 0),
    "q4_1": Format(3, 32, 20, 0, -7.5),
    "q5_0": Format(6, 32, 22, 0),
    "q5_1": Format(7, 32, 24, 0, -15.5),
    "q8_0": Format(8, 32, 34, 0),
    "q2_k": Format(10, 256, 84, 80, 1.5),
    "q3_k": Format(11, 256, 110, 108),
    "q4_k": Format(12, 256, 144, 0, 7.5),
    "q5_k": Format(13, 256, 176, 0, 15.5),
    "q6_k": Format(14, 256, 210, 208),
    "iq2_xxs": Format(16, 256, 66, 0),
    "iq2_xs": Format(17, 256, 74, 0),
    "iq3_xxs": Format(18, 256, 98, 0),
    "iq1_s": Format(19, 256, 50, 0),
    "iq4_nl": Format(20, 32, 18, 0),
    "iq3_s": Format(21, 256, 110, 0),
    "iq2_s": Format(22, 256, 82, 0),
    "iq4_xs": Format(23, 256, 136, 0),
    "iq1_m": Format(29, 256, 56, 54),  # the top nibble of that is its own f16's
    "bf16": Format(30, 1, 2, 0),
    "tq1_0": Format(34, 256, 54, 52),
    "tq2_0": Format(35, 256, 66, 64),
    "mxfp4": Format(39, 32, 17, None),
    "nvfp4": Format(40, 64, 36, None, bytes_like=(4, 0x28, 0x38)),
    "q1_0": Format(41, 128, 18, 0),
    "q2_0": Format(42, 64, 18, 0),
    "f8_e4m3": Format(43, 1, 1, None, bytes_like=(1, 0x08, 0x40)),
}

# (N, K) of the linear layers of Llama-3.2-1B.
DECODER_BLOCK = {
    "q": (2048, 2048),
    "k": (512, 2048),
    "v": (512, 2048),
    "o": (2048, 2048),
    "gate": (8192, 2048),
    "up": (8192, 2048),
    "down": (2048, 8192),
}
OUTPUT = (128256, 2048)
MOST_K = 8192
DEPTH = 16

# For Q4_K_M, llama-quantize puts the tied output layer in Q6_K, and "v" and "down" of these blocks.
Q6_K_BLOCKS = {0, 1, 4, 7, 10, 13, 14, 15}
# These stand for the whole model where it would take too long: one block of each kind.
SAMPLE_BLOCKS = (1, 2)

# Gate, up and down in Qwen3-30B-A3B, and whether each choice of a token has its own input.
EXPERT_BLOCK = [(768, 2048, False), (768, 2048, False), (2048, 768, True)]
EXPERTS, CHOICES = 128, 8


@dataclass
class Layer:
    n: int
    k: int
    format: Format
    blocks: Bytes  # [rows, blocks in a row, format.size]; a stack has n rows for each expert
    experts: int = 0
    x_per_choice: bool = False

    def input(self, x: Floats, rows: int) -> Floats:
        return x[: rows * self.k].reshape(rows, self.k)


@dataclass(frozen=True)
class Batches:
    """What a run multiplies: see contender.h."""

    x: Floats
    m: int
    ids: NDArray[np.int32] | None  # [passes, m, choices]


def random_batches(m: int, routed: bool) -> Batches:
    """Single tokens take turns until each expert has been chosen once, so none stays in cache."""
    rng = np.random.default_rng(2)
    x = rng.standard_normal(m * MOST_K, np.float32)
    if not routed:
        return Batches(x, m, None)
    orders = np.array([rng.permutation(EXPERTS) for _ in range(m)], np.int32)
    ids = orders.reshape(-1, 1, CHOICES) if m == 1 else orders[None, :, :CHOICES]
    return Batches(x, m, np.ascontiguousarray(ids))


@cache
def random_blocks(kind: Format) -> Bytes:
    """Random bits, but for scales of like size and minimums that centre the weights on zero."""
    count = 8191  # a prime, so that rows made by repeating them differ
    rng = np.random.default_rng(kind.number)
    blocks = rng.integers(0, 256, (count, kind.size), np.uint8)
    if kind.scale_at is None:
        leading, *limits = kind.bytes_like
        blocks[:, :leading] = rng.integers(limits[0], limits[1], (count, leading))
        return blocks
    scales = (0.5 + rng.random((count, 1))) / 1024
    if kind.mean_code:
        scales = scales * [1, kind.mean_code]
    fields = scales.astype(np.float16).view(np.uint8)
    blocks[:, kind.scale_at : kind.scale_at + fields.shape[1]] = fields
    return blocks


def random_rows(kind: Format, n: int, k: int, seed: int) -> Bytes:
    return np.resize(np.roll(random_blocks(kind), seed, axis=0), (n, k // kind.values, kind.size))


def random_layers(weights: str, whole: bool) -> list[Layer]:
    """`weights` is a format or "q4_k_m". Gives the whole model, or two of its blocks."""
    shapes = [
        (shape, name in ("v", "down") and block in Q6_K_BLOCKS)
        for block in (range(DEPTH) if whole else SAMPLE_BLOCKS)
        for name, shape in DECODER_BLOCK.items()
    ]
    if whole:
        shapes.append((OUTPUT, True))
    layers = []
    for index, ((n, k), finer) in enumerate(shapes):
        kind = FORMATS[("q6_k" if finer else "q4_k") if weights == "q4_k_m" else weights]
        layers.append(Layer(n, k, kind, random_rows(kind, n, k, index)))
    return layers


def random_experts(weights: str, blocks: int) -> list[Layer]:
    kind = FORMATS[weights]
    return [
        Layer(n, k, kind, random_rows(kind, EXPERTS * n, k, index), EXPERTS, x_per_choice)
        for index, (n, k, x_per_choice) in enumerate(EXPERT_BLOCK * blocks)
    ]
