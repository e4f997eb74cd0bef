"""What keeps ONNX Runtime 1.26 and 1.32 from fusing a weight with its product, and the way round it
where there is one."""

from onnx import helper

from ..weight import Weight
from . import gemm
from .dequantize import Form
from .graph import Graph, Node, Value
from .trace import DEQUANTIZE, true_readers

LONGEST_BLOCK = 256  # 1.26 fuses longer ones, and then computes NaN


def why_not(weight: Weight[Node], form: Form) -> str:
    """MatMulNBits itself has only the first of these limits."""
    block = form.block_size
    if form.axis == (1 if block else 0) or block and (block < 16 or block & block - 1):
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


def _shield(graph: Graph, product: Node) -> None:
    """The runtime takes a Relu or a Clip in mid-graph for the way to a QuantizeLinear, and gives up
    on the product before it. A Sum of one term is the only identity that it leaves in between."""
    becomes_gemm = product.op == "MatMul" and _may_be_matrix(product.outputs[0])
    clip = _next(becomes_gemm and _next(product, "Add") or product, "Relu", "Clip")
    if clip and _next(clip) and not clip.prelude:
        name = graph.fresh_name(f"{clip.name}/Sum")
        clip.prelude.append(helper.make_node("Sum", clip.proto.input[:1], [name], name))
        clip.proto.input[0] = name


def clear_the_way(graph: Graph, product: Node, n: int, type: str) -> str:
    """For a MatMul or Gemm whose weight is [K, N]. Returns why it cannot be done, or ""."""
    x = product.inputs[0] and product.inputs[0].origin().producer
    if x and x.op in DEQUANTIZE:  # with quantized activations too, it has a kernel for the whole
        return ""
    # It would take a transpose on either side of a Gemm into the flags.
    turns = product.op == "Gemm" and (x and x.op == "Transpose" or _next(product, "Transpose"))
    if turns or not gemm.is_plain(product, n):
        if not gemm.can_spell_out(product, type):
            return f"the Gemm {product.name} has an alpha or a beta"
        gemm.spell_out(graph, product, helper.make_node("MatMul", [product.proto.input[1]], []))
    if not product.replacement or product.replacement[-1].op_type == "MatMul":
        _shield(graph, product)
    return ""
