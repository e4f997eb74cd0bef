"""Gemm, spelled out around a plain product. ONNX Runtime fuses a Gemm with its weight only if it
has no flag, no factor, and a bias that is one vector."""

import numpy as np
from onnx import AttributeProto, NodeProto, helper, numpy_helper

from .graph import Graph, Node


def _factors(gemm: Node) -> tuple[float, float]:
    alpha, beta = (gemm.get(name, AttributeProto.FLOAT, 1.0) for name in ("alpha", "beta"))
    return alpha, beta if gemm.input(2) else 1.0


def is_plain(node: Node, n: int) -> bool:
    """Of a MatMul, or a Gemm whose weight is [K, N]."""
    bias = node.input(2)
    stored = bias and bias.origin().tensor()
    vector = not bias or bool(stored and list(stored.dims) == [n])
    return vector and _factors(node) == (1, 1) and not node.integer("transA")


def can_spell_out(node: Node, type: str) -> bool:
    """A narrower type would round the factors, and the product before them."""
    return type == "f32" or _factors(node) == (1, 1)


def spell_out(graph: Graph, node: Node, product: NodeProto) -> None:
    """Replaces a MatMul or Gemm with `product`, which lacks its first input and its output, and
    with nodes for all else that it did. The product takes over its name and its metadata."""
    (alpha, beta), (x, _, *rest), (result,) = _factors(node), node.proto.input, node.proto.output
    nodes: list[NodeProto] = []

    def add(op_type: str, *inputs: str, **attributes: object) -> str:
        name = graph.fresh_name(f"{node.name}/{op_type}")
        output = graph.fresh_name(f"{name}_output")
        nodes.append(helper.make_node(op_type, inputs, [output], name, **attributes))  # type: ignore[arg-type]
        return output

    def times(value: str, factor: float) -> str:
        if factor == 1:
            return value
        constant = numpy_helper.from_array(np.array(factor, np.float32))
        return add("Mul", value, add("Constant", value=constant))

    product.input.insert(0, add("Transpose", x, perm=[1, 0]) if node.integer("transA") else x)
    product.output.append(graph.fresh_name(f"{node.name}/product"))
    labels = NodeProto()
    labels.CopyFrom(node.proto)
    for field in ("input", "output", "attribute", "op_type", "domain"):
        labels.ClearField(field)
    product.MergeFrom(labels)
    nodes.append(product)
    y = times(product.output[0], alpha)
    if any(rest) and beta != 0:
        # The runtime would make a Gemm again of a MatMul and an Add.
        add("Sum" if product.op_type == "MatMul" else "Add", y, times(rest[0], beta))
    nodes[-1].output[0] = result
    node.replacement = nodes
