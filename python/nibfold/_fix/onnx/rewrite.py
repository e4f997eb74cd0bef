"""Carries out a plan in an ONNX graph."""

import numpy as np
from onnx import helper

from ..._buffer import Buffer
from ..._errors import Declined
from ..._tensor import Tensor
from ..plan import Plan
from ..weight import Weight
from . import dequantize, fusion, gemm, matmulnbits, scopes
from .graph import Graph, Node, Value
from .storage import TYPES, Storage, is_external
from .trace import FLAGS, true_readers


def _origin(node: Node, index: int) -> Value:
    value = node.inputs[index]
    assert value
    return value.origin()


def _value_type(weight: Weight[Node], tensor: Tensor) -> str:
    return TYPES.get(weight.ops[0].integer("output_dtype"), tensor.buffer("scale").type)


def _obstacle(weight: Weight[Node], plan: Plan[Node]) -> str:
    """Why the weight is not simply the matrix on the right of each of its users, or ""."""
    type = _value_type(weight, plan.tensor)
    for step in weight.steps:
        if step.op.op == "Cast" and TYPES[step.op.integer("to")] != type:
            return f"the Cast {step.name} lies between it and its user"
    for use in weight.uses:
        if use.side != 1 or use.transposed != (use in plan.flipped) or plan.reason:
            return f"it is not just the right operand of {use.name}"
    return "" if len(plan.tensor.shape) == 2 else f"it has rank {len(plan.tensor.shape)}"


def as_matmulnbits(weight: Weight[Node], plan: Plan[Node]) -> matmulnbits.Inputs:
    """Raises Declined if that operator cannot stand in for all the weight's users."""
    type = _value_type(weight, plan.tensor)
    if obstacle := _obstacle(weight, plan):
        raise Declined(obstacle)
    for node in (use.op for use in weight.uses if use.op):
        if not gemm.can_spell_out(node, type):
            raise Declined(f"the Gemm {node.name} has an alpha or a beta")
    return matmulnbits.from_tensor(plan.tensor, type)


class Rewriter:
    def __init__(self, graph: Graph, storage: Storage, opset: int) -> None:
        self._graph, self._storage, self._opset = graph, storage, opset

    def _store(self, weight: Weight[Node], index: int, buffer: Buffer) -> Value:
        """Gives an input of the weight's ops new contents: under its own name, if they alone read
        it. The input may be a zero point that they do not have."""
        codes, given = _origin(weight.ops[0], 0), weight.ops[0].input(index)
        value = given.origin() if given else codes
        tensor = value.tensor()
        assert tensor
        old, external = self._storage.read(tensor), is_external(tensor)
        if given and (old.type, old.shape) == (buffer.type, buffer.shape):
            if np.array_equal(old.data, buffer.data):
                return value
        readers = set(true_readers(value))
        visible = all(node.scope.find(value.name) is value for node in weight.ops)
        if not (visible and readers <= {(node, index) for node in weight.ops}):
            name = f"{codes.name}_{'scale' if index == 1 else 'zero_point'}"
            value, tensor = codes.scope.add_initializer(self._graph.fresh_name(name))
        self._storage.write(tensor, buffer, external)
        value.set_shape(buffer.shape)
        for info in value.infos:
            info.type.tensor_type.elem_type = tensor.data_type
        return value

    def _bypass(self, weight: Weight[Node], plan: Plan[Node]) -> None:
        for node in [*weight.ops, *(step.op for step in weight.steps if plan.is_direct(step))]:
            node.outputs[0].set_shape(plan.tensor.shape)
        for node in (step.op for step in plan.dropped):
            result = node.outputs[0]
            if result.is_output or not result.readers:  # the name has to stay
                node.become_identity()
            else:
                for reader, index in list(result.readers):
                    reader.rewire(index, node.inputs[0])

    def granularity(self, weight: Weight[Node], plan: Plan[Node]) -> dequantize.Granularity:
        has_blocks = self._opset >= 21 and weight.ops[0].op == "DequantizeLinear"
        longest = None if _obstacle(weight, plan) else fusion.LONGEST_BLOCK
        return dequantize.choose_granularity(plan.tensor, has_blocks, longest)

    def fold(self, weight: Weight[Node], plan: Plan[Node]) -> str:
        """Keeps to the operators that the model has. Returns why the result will be slow, or ""."""
        tensor, obstacle, grain = (
            plan.tensor,
            _obstacle(weight, plan),
            self.granularity(weight, plan),
        )
        buffers = [tensor.buffer("codes")]
        parts = [tensor.buffer("scale")] + ([tensor.buffer("offset")] if tensor.offset_kind else [])
        has_grid = any(node.integer("block_size") or node.integer("axis") for node in weight.ops)
        if grain.shape:
            buffers += [dequantize.spread(tensor, part, grain) for part in parts]
        elif has_grid:  # one scale, which may have had the rank of the codes
            buffers += [Buffer(part.type, (), part.data) for part in parts]
        for index, buffer in enumerate(buffers):
            value = self._store(weight, index, buffer)
            for node in weight.ops:
                node.rewire(index, value)
        for node in weight.ops if grain.shape or has_grid else []:
            node.set_integer("axis", grain.axis)
            node.set_integer("block_size", grain.block_size)
        self._bypass(weight, plan)
        for use in plan.flipped:
            assert use.op and use.side is not None
            use.op.set_integer(FLAGS[use.side], 0)
        obstacle = scopes.reunite(self._graph, weight.ops) or obstacle
        obstacle = obstacle or fusion.why_not(weight, grain)
        if not obstacle and (product := weight.uses[0].op):
            type = _value_type(weight, tensor)
            obstacle = fusion.clear_the_way(self._graph, product, tensor.shape[1], type)
        multiplies = any(use.side is not None for use in weight.uses)
        return f"ONNX Runtime will not fuse it: {obstacle}" if obstacle and multiplies else ""

    def to_matmulnbits(
        self, weight: Weight[Node], inputs: matmulnbits.Inputs, precision: str
    ) -> None:
        # Backwards, since a new zero point goes by the codes as they were.
        numbered = list(enumerate(inputs.buffers))
        values = [self._store(weight, index, buffer) for index, buffer in reversed(numbered)][::-1]
        level = matmulnbits.ACCURACY_LEVELS[precision]
        for node in (use.op for use in weight.uses if use.op):
            product = helper.make_node(
                "MatMulNBits", [value.name for value in values], [], domain="com.microsoft"
            )
            for name, number in {**inputs.attributes, "accuracy_level": level}.items():
                product.attribute.append(helper.make_attribute(name, number))
            gemm.spell_out(self._graph, node, product)
            for value in values:
                value.readers.append((node, -1))
            node.rewire(1, None)
