"""When ONNX Runtime 1.26 and 1.32 fuse a weight with its product, which gives it int8 activations;
what keeps them from it, and the way round that where there is one."""

import math

from onnx import TensorProto, helper

from ..._buffer import is_integer
from ..plan import Plan
from ..weight import Use, Weight
from . import gemm
from .dequantize import Granularity
from .graph import Graph, Node, Value
from .trace import DEQUANTIZE, is_fixed, true_readers

LONGEST_BLOCK = 256  # 1.26 fuses longer ones, and then computes NaN
# The runtime moves a DequantizeLinear forward through these.
_TRANSPARENT = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice", "MaxPool")


def _suits(grain: Granularity, k_axis: int = 0) -> bool:
    if block := grain.block_size:
        return grain.axis == k_axis == 0 and block >= 16 and not block & block - 1
    return grain.axis != k_axis


def why_not(weight: Weight[Node], grain: Granularity) -> str:
    """MatMulNBits itself has only the first of these limits."""
    if not _suits(grain):
        return "its blocks are not runs of 16, 32, 64, 128 or 256 along K"
    if len(weight.uses) > 1:
        return "it has several users; try --matmulnbits"
    if (user := weight.uses[0].op) and user.scope is not weight.ops[0].scope:
        return "its user is in a subgraph; try --matmulnbits"
    return ""


def _next(node: Node | None, *op_types: str) -> Node | None:
    """The only reader of its result, if that is of such a type."""
    readers = [reader for reader, _ in true_readers(node.outputs[0])] if node else []
    only = readers[0] if len(readers) == 1 else None
    return only if only and only.outputs and (not op_types or only.op in op_types) else None


def _may_be_matrix(value: Value) -> bool:
    types = (info.type.tensor_type for info in value.infos)
    return all(len(type.shape.dim) == 2 for type in types if type.HasField("shape"))


def _clip_after(product: Node) -> Node | None:
    """The runtime takes a Relu or a Clip in mid-graph for the way to a QuantizeLinear, and gives up
    on the product before it."""
    becomes_gemm = product.op == "MatMul" and _may_be_matrix(product.outputs[0])
    clip = _next(becomes_gemm and _next(product, "Add") or product, "Relu", "Clip")
    return clip if _next(clip) else None


def _is_plain(product: Node, n: int) -> bool:
    """The runtime would take a transpose on either side of a Gemm into the flags."""
    x = product.inputs[0] and product.inputs[0].origin().made_by("Transpose")
    return gemm.is_plain(product, n) and not (
        product.op == "Gemm" and (x or _next(product, "Transpose"))
    )


def clear_the_way(graph: Graph, product: Node, n: int, type: str) -> str:
    """For a MatMul or Gemm whose weight is [K, N]. Returns why it cannot be done, or ""."""
    if not _is_plain(product, n):
        if not gemm.can_spell_out(product, type):
            return f"the Gemm {product.name} has an alpha or a beta"
        gemm.spell_out(graph, product, helper.make_node("MatMul", [product.proto.input[1]], []))
    ends_in_product = not product.replacement or product.replacement[-1].op_type == "MatMul"
    if ends_in_product and (clip := _clip_after(product)) and not clip.prelude:
        # A Sum of one term is the only identity that the runtime leaves in between.
        name = graph.fresh_name(f"{clip.name}/Sum")
        clip.prelude.append(helper.make_node("Sum", clip.proto.input[:1], [name], name))
        clip.proto.input[0] = name
    return ""


def _is_dequantized_activation(value: Value | None) -> bool:
    while (maker := value and value.origin().producer) and maker.op in _TRANSPARENT:
        value = maker.input(0)
    codes = maker and maker.op in DEQUANTIZE and maker.input(0)
    return bool(codes and not is_fixed(codes))


def meets_quantized_activations(weight: Weight[Node]) -> bool:
    """As in a QDQ model."""
    users = (use.op for use in weight.uses if use.op)
    return any(_is_dequantized_activation(value) for node in users for value in node.inputs)


def _scale(weight: Weight[Node]) -> TensorProto | None:
    value = weight.ops[0].input(1)
    return value.origin().tensor() if value else None


def stored_granularity(weight: Weight[Node]) -> Granularity:
    """Only its axis and its block_size are told."""
    node, scale = weight.ops[0], _scale(weight)
    if not (weight.shape and scale and math.prod(scale.dims) > 1):
        return Granularity((), ())
    return Granularity(
        (), (), node.integer("axis", 1) % len(weight.shape), node.integer("block_size")
    )


def _is_right_operand(weight: Weight[Node], use: Use[Node]) -> bool:
    """In its own type."""
    own = weight.ops[0].integer("output_dtype") or getattr(_scale(weight), "data_type", None)
    casts = (step.op for step in use.path() if step.op.op == "Cast")
    return use.side == 1 and all(cast.integer("to") == own for cast in casts)


def _fuses(weight: Weight[Node], use: Use[Node]) -> bool:
    """The runtime cancels transposes in pairs, and moves one into a weight that has no blocks."""
    product, shape, grain = use.op, weight.shape or (), stored_granularity(weight)
    if not product or product.scope is not weight.ops[0].scope or len(shape) != 2:
        return False
    moves = [step.op.op for step in use.path() if not step.is_cast]
    turns = moves.count("Transpose") + use.transposed
    k_axis = turns % 2
    only_reshaped = moves and "Transpose" not in moves
    becomes_a_flag = product.op == "Gemm" and turns == 1 and len(moves) < 2
    moves_shared_scales = k_axis and grain.axis is not None and len(weight.uses) > 1
    if only_reshaped or becomes_a_flag or moves_shared_scales or _clip_after(product):
        return False
    return _suits(grain, k_axis) and _is_plain(product, shape[1 - k_axis])


def may_fuse(weight: Weight[Node]) -> bool:
    """As it lies. Only 1.26 fuses a weight with several users."""
    return any(_is_right_operand(weight, use) and _fuses(weight, use) for use in weight.uses)


def may_fuse_once_folded(weight: Weight[Node], plan: Plan[Node], grain: Granularity) -> bool:
    tensor = plan.tensor
    if len(tensor.shape) != 2 or not is_integer(tensor.buffer("codes").type) or not _suits(grain):
        return False
    return any(_is_right_operand(weight, use) for use in weight.uses)
