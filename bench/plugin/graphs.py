"""Made-up models, each with what it is fed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

BLOCK = 32


class Graph:
    """`level` is the accuracy_level of its products."""

    def __init__(self, level: int) -> None:
        self.rng, self.level = np.random.default_rng(1), level
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.feed: dict[str, NDArray[Any]] = {}
        self.outputs: list[str] = []
        self.caches: dict[str, str] = {}  # the past of each present, which is the same buffer

    def input(self, values: NDArray[Any]) -> str:
        self.feed[name := f"x{len(self.feed)}"] = values
        return name

    def floats(self, *shape: int) -> str:
        return self.input(self.rng.standard_normal(shape, np.float32))

    def constant(self, values: NDArray[Any]) -> str:
        self.constants.append(numpy_helper.from_array(values, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, kind: str, *inputs: str, outputs: int = 1, **attributes: Any) -> str:  # noqa: ANN401
        names = [f"y{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names[0]

    def codes(self, *shape: int) -> str:
        return self.constant(self.rng.integers(0, 256, shape, np.uint8))

    def scales(self, *shape: int, bits: int = 4) -> str:
        size = (shape[-1] * BLOCK) ** -0.5 / (1 << bits - 1)
        return self.constant(self.rng.uniform(-size, size, shape).astype(np.float32))

    def product(self, x: str, n: int, k: int, bits: int = 4, block: int = BLOCK) -> str:
        """Blocks of another length than the usual have zero points."""
        parts = [
            self.codes(n, k // block, block * bits // 8),
            self.scales(n, k // block, bits=bits),
        ]
        if block != BLOCK:
            parts.append(self.codes(n, -(-k // block * bits // 8)))
        form = {"N": n, "K": k, "bits": bits, "block_size": block, "accuracy_level": self.level}
        return self.op("MatMulNBits", x, *parts, domain="com.microsoft", **form)

    def dequantized(self, n: int, k: int) -> str:
        name, data = f"c{len(self.constants)}", self.rng.bytes(n * k // 2)
        self.constants.append(helper.make_tensor(name, TensorProto.INT4, (n, k), data, raw=True))
        return self.op("DequantizeLinear", name, self.scales(n, k // BLOCK), block_size=BLOCK)

    def attention(self, qkv: str, tokens: int, depth: int, heads: tuple[int, int, int]) -> str:
        (count, kv_count, length), total = heads, depth + tokens
        past = [self.floats(1, kv_count, total, length) for _ in "kv"]
        lengths = self.input(np.array([total - 1], "i")), self.input(np.array(total, "i"))
        turns = self.rng.standard_normal((total, length // 2), np.float32)
        angles = self.constant(np.cos(turns)), self.constant(np.sin(turns))
        form = {"num_heads": count, "kv_num_heads": kv_count, "do_rotary": 1}
        inputs = qkv, "", "", *past, *lengths, *angles
        y = self.op("GroupQueryAttention", *inputs, outputs=3, domain="com.microsoft", **form)
        self.caches |= zip(self.nodes[-1].output[1:], past, strict=True)
        return y

    def experts(self, x: str, logits: str, count: int, hidden: int, inner: int, k: int) -> str:
        layers = [
            (self.codes(count, n, length // 2), self.scales(count, n, length // BLOCK), "")
            for n, length in ((2 * inner, hidden), (hidden, inner))
        ]
        form: dict[str, Any] = {"k": k, "block_size": BLOCK, "accuracy_level": self.level}
        form |= {"activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
        return self.op("QMoE", x, logits, *layers[0], *layers[1], domain="com.microsoft", **form)

    def model(self) -> bytes:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feed.items()
        ]
        names = [*self.outputs, *self.caches]
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        graph = helper.make_graph(self.nodes, "g", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
        return bytes(model.SerializeToString())


def products(g: Graph, rows: int, n: int, k: int, bits: int, block: int) -> None:
    """Enough of them that a run's own cost is little."""
    x, count = g.floats(rows, k), max(2, min(16, (32 << 20) // (n * k)))
    g.outputs = [g.product(x, n, k, bits, block) for _ in range(count)]


def mirrored(g: Graph, rows: int, gemm: bool) -> None:
    x, w = g.floats(rows, 2048), g.dequantized(2048, 2048)
    if gemm:
        g.outputs = [g.op("Gemm", x, w, transB=1)]
    else:
        g.outputs = [g.op("MatMul", x, g.op("Transpose", w, perm=[1, 0]))]


def attention(g: Graph, rows: int, depth: int, heads: tuple[int, int, int]) -> None:
    qkv = g.floats(1, rows, (heads[0] + 2 * heads[1]) * heads[2])
    g.outputs = [g.attention(qkv, rows, depth, heads) for _ in range(8)]


def mixture(g: Graph, rows: int, depth: int) -> None:
    """One of Qwen3-30B-A3B's blocks, without its norms, and with a quarter of its experts."""
    x = g.floats(1, rows, 2048)
    attended = g.attention(g.product(x, 5120, 2048), rows, depth, (32, 4, 128))
    x = g.op("Add", x, g.product(attended, 2048, 4096))
    logits = g.op("Flatten", g.product(x, 32, 2048), axis=2)
    g.outputs = [g.op("Add", x, g.experts(x, logits, 32, 2048, 768, 8))]
