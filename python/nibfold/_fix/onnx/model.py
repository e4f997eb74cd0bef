"""An .onnx file and its external data."""

import filecmp
import itertools
import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx import TensorProto

from ..._errors import Declined, Invalid, Unsupported
from ..model import Model, Operators
from ..output import flush
from ..plan import Plan
from ..weight import Weight
from . import fusion, policy
from .compare import compare
from .graph import Graph, Node, names_read
from .matmulnbits import Inputs
from .rewrite import Rewriter, as_matmulnbits
from .storage import Storage, all_tensors, name_spool, training_graphs
from .trace import DEQUANTIZE, MATMULNBITS, Tracer

_MOST_HELD_DENSE = 1 << 28  # values, while results are compared


def _read(path: Path) -> onnx.ModelProto:
    try:
        proto: onnx.ModelProto = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError as cause:
        raise Invalid("it is not an ONNX model, or it is damaged") from cause
    if not (proto.ir_version and proto.HasField("graph") and proto.opset_import):
        raise Invalid("it is not a whole ONNX model: it lacks a version, a graph or an opset")
    return proto


def _write(path: Path, proto: onnx.ModelProto) -> None:
    try:
        data = proto.SerializeToString()
    except (EncodeError, ValueError) as cause:
        raise Unsupported("it would pass 2 GB: save it with external data first") from cause
    path.write_bytes(data)


def _trained(proto: onnx.ModelProto) -> set[str]:
    """The names that training graphs read or write."""
    infos = proto.training_info
    written = {b.key for i in infos for b in (*i.initialization_binding, *i.update_binding)}
    return written.union(*map(names_read, training_graphs(proto)))


def _has_the_same(path: Path, data: Path) -> bool:
    """Loaders refuse external data behind a link of either kind."""
    plain = path.is_file() and not path.is_symlink() and path.stat().st_nlink == 1
    return plain and filecmp.cmp(path, data, shallow=False)


def _data_name(out: Path, data: Path) -> str:
    """Any model may name any file, so one that is there is never replaced."""
    names = (f"{out.name}.{n}.data" if n else f"{out.name}.data" for n in itertools.count())
    paths = map(out.with_name, names)
    return next(p.name for p in paths if not os.path.lexists(p) or _has_the_same(p, data))


class OnnxModel(Model[Node]):
    orientation = "kn"

    def __init__(self, path: Path, staging: Path | None, operators: Operators = "default") -> None:
        self._path, self._operators = path, operators
        self._proto = proto = _read(path)
        self._opsets = {entry.domain or "ai.onnx": entry.version for entry in proto.opset_import}
        self._storage = Storage(path, staging and staging / "spool")
        for tensor in all_tensors(proto):
            self._storage.check(tensor)
        self._graph = Graph(proto.graph)
        for value in filter(None, map(self._graph.scopes[0].find, _trained(proto))):
            value.is_output = True
            value.is_input |= value.initializer is not None
        self._rewriter = Rewriter(self._graph, self._storage, self._opsets.get("ai.onnx", 0))

    def weights(self) -> Iterator[Weight[Node]]:
        functions = {f"{function.domain}.{function.name}" for function in self._proto.functions}
        return Tracer(self._graph, self._storage, functions).weights()

    def concerns(self, weight: Weight[Node]) -> bool:
        if any(node.op == MATMULNBITS for node in weight.ops):
            return False
        converts = self._operators in ("f32", "int8") and any(use.side == 1 for use in weight.uses)
        return converts or super().concerns(weight)

    def rewrite(self, weight: Weight[Node], plan: Plan[Node]) -> str:
        policy.check_not_qdq(weight)
        if self._operators == "default":
            if not plan.changes:
                raise Declined(plan.reason)
            policy.check_not_fused(weight)
        obstacle = ""
        if self._operators != "standard" and any(use.side == 1 for use in weight.uses):
            try:
                inputs = as_matmulnbits(weight, plan)
            except Declined as cause:
                obstacle = f"it cannot be a MatMulNBits: {cause}"
            else:
                return self._to_matmulnbits(weight, inputs)
        if not plan.changes:
            raise Declined(plan.reason or obstacle)
        if self._operators in ("default", "f32"):
            policy.check_plain_fold(
                weight, plan, self._rewriter.granularity(weight, plan), obstacle
            )
        slow = self._rewriter.fold(weight, plan)
        return obstacle or slow

    def _to_matmulnbits(self, weight: Weight[Node], inputs: Inputs) -> str:
        precision = "int8" if self._operators == "int8" else "f32"
        slow = policy.AT_8_BITS if (precision, inputs.attributes["bits"]) == ("f32", 8) else ""
        if slow and self._operators == "default":
            raise Declined(slow)
        self._rewriter.to_matmulnbits(weight, inputs, precision)
        if "com.microsoft" not in self._opsets:
            self._opsets["com.microsoft"] = 1
            self._proto.opset_import.add(domain="com.microsoft", version=1)
        return slow

    def survey(self, others: list[Weight[Node]]) -> list[str]:
        return policy.survey(self._graph, others) + [
            f"The function {function.name} hides a DequantizeLinear: run onnx.inliner first."
            for function in self._proto.functions
            if any(node.op_type == "DequantizeLinear" for node in function.node)
        ]

    def save(self, out: Path) -> Self:
        if out.exists() and any(map(out.samefile, self._storage.files.values())):
            raise Invalid(f"the output {out} is its own external data")
        spool = self._storage.spool
        assert spool
        self._graph.commit()
        folder = spool.with_name("staged")
        folder.mkdir()
        if self._storage.gather(self._proto):
            name = _data_name(out, spool)
            name_spool(self._proto, name)
            spool.rename(folder / name)
        _write(folder / out.name, self._proto)
        return type(self)(folder / out.name, None)

    def _rounds_activations(self, dequantized: list[Weight[Node]]) -> bool:
        halves = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
        return (
            any(tensor.data_type in halves for tensor in all_tensors(self._proto))
            or any(map(fusion.may_fuse, dequantized))
            or any(
                re.search("Quantize|QLinear", node.op)
                or (node.op == "Cast" and node.integer("to") in halves)
                or (node.op == MATMULNBITS and node.integer("accuracy_level") > 1)
                for node in self._graph.nodes
            )
        )

    def compare(self, staged: Self) -> list[str]:
        dequantized = [weight for weight in self.weights() if weight.ops[0].op in DEQUANTIZE]
        rounds = self._rounds_activations(dequantized)
        frugal = sum(math.prod(weight.shape or ()) for weight in dequantized) > _MOST_HELD_DENSE
        return compare(self._path, staged._path, self._operators, rounds, frugal)

    def close(self) -> None:
        self._storage.close()

    def publish(self, staged: Self, out: Path) -> list[str]:
        """The data goes first, under a name that nothing uses, so the last move does it all."""
        made = next(iter(staged._storage.files.values()), None)
        data = made and out.with_name(made.name)
        moves = {made: data} if made and data and not _has_the_same(data, made) else {}
        replaces = out.exists()
        with ExitStack() as undo:
            for path in moves.values():
                path.touch(exist_ok=False)
                undo.callback(path.unlink)
            for path, target in (moves | {staged._path: out}).items():
                flush(path)
                if replaces:
                    shutil.copymode(out, path)
                path.replace(target)
            undo.pop_all()
        if data and (replaces or data.name != f"{out.name}.data"):
            return [
                f"The data is in {data.name}. Older data stays: delete it if no model needs it."
            ]
        return []
