"""The weights that every contender gets, and what they should make of an input."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

BLOCK = 32
Floats = NDArray[np.float32]

# (N, K) of the linear layers of Llama-3.2-1B.
DECODER_BLOCK = [
    (2048, 2048),
    (512, 2048),
    (512, 2048),
    (2048, 2048),
    (8192, 2048),
    (8192, 2048),
    (2048, 8192),
]
WHOLE_MODEL = 16 * DECODER_BLOCK + [(128256, 2048)]


@dataclass
class Layer:
    """value = scale * (code - 2^(bits - 1)), with codes packed low nibble first."""

    n: int
    k: int
    bits: int
    codes: NDArray[np.uint8]  # [n, k / BLOCK, BLOCK * bits / 8]
    scales: NDArray[np.float16]  # [n, k / BLOCK]

    def input(self, x: Floats, m: int) -> Floats:
        return x[: m * self.k].reshape(m, self.k)

    def exact_product(self, x: Floats, m: int, features: slice) -> NDArray[np.float64]:
        codes = self.codes[features]
        if self.bits == 4:
            codes = np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1, BLOCK)
        values = (codes - 2.0 ** (self.bits - 1)) * self.scales[features, :, None]
        return self.input(x, m).astype(np.float64) @ values.reshape(-1, self.k).T


def random_layers(shapes: list[tuple[int, int]], bits: int) -> list[Layer]:
    rng = np.random.default_rng(1)
    layers = []
    for n, k in shapes:
        words = rng.integers(0, 1 << 64, n * k * bits // 64, np.uint64)
        codes = words.view(np.uint8).reshape(n, k // BLOCK, -1)
        scales = (0.5 + rng.random((n, k // BLOCK), np.float32)) * 0.1 / (1 << bits)
        layers.append(Layer(n, k, bits, codes, scales.astype(np.float16)))
    return layers
