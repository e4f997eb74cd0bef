"""An .onnx file and its external data."""

import filecmp
import importlib.util
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx import TensorProto

from ..._errors import Declined, Invalid, Unsupported
from ..model import Model
from ..plan import Plan
from ..weight import Weight
from .graph import Graph, Node
from .rewrite import Rewriter
from .storage import Storage, all_tensors, locations, name_spool
from .trace import MATMULNBITS, Tracer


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


def _data_name(out: Path, data: Path) -> str:
    """No file with other contents is replaced, since the model now at `out` may need it."""
    names = (f"{out.name}.{n}.data" if n else f"{out.name}.data" for n in itertools.count())
    return next(
        path.name
        for path in map(out.with_name, names)
        if not os.path.lexists(path) or path.is_file() and filecmp.cmp(path, data, shallow=False)
    )


def _own_data(model: Path) -> set[Path]:
    """The files of a model that have the names which `_data_name` gives."""
    try:
        names = locations(_read(model))
    except (Invalid, OSError):
        return set()
    pattern = re.compile(re.escape(model.name) + r"(\.\d+)?\.data")
    return {model.with_name(name) for name in names if pattern.fullmatch(name)}


class OnnxModel(Model[Node]):
    orientation = "kn"

    def __init__(self, path: Path, staging: Path | None, matmulnbits: str | None = None) -> None:
        self._path, self._precision = path, matmulnbits
        self._proto = proto = _read(path)
        self._opsets = {entry.domain or "ai.onnx": entry.version for entry in proto.opset_import}
        if proto.training_info:
            raise Unsupported("it has training graphs, which may need its weights as they lie")
        if any(node.op_type == "DequantizeLinear" for f in proto.functions for node in f.node):
            raise Unsupported("it dequantizes inside a function: inline that with onnx.inliner")
        self._storage = Storage(path, staging and staging / "spool")
        for tensor in all_tensors(proto):
            self._storage.check(tensor)
        self._graph = Graph(proto.graph)
        self._rewriter = Rewriter(self._graph, self._storage, self._opsets.get("ai.onnx", 0))

    def weights(self) -> Iterator[Weight[Node]]:
        functions = {f"{function.domain}.{function.name}" for function in self._proto.functions}
        return Tracer(self._graph, self._storage, functions).weights()

    def concerns(self, weight: Weight[Node]) -> bool:
        if any(node.op == MATMULNBITS for node in weight.ops):
            return False
        converts = self._precision and any(use.side == 1 for use in weight.uses)
        return bool(converts) or super().concerns(weight)

    def rewrite(self, weight: Weight[Node], plan: Plan[Node]) -> str:
        remark = ""
        if self._precision and any(use.side == 1 for use in weight.uses):
            try:
                self._rewriter.to_matmulnbits(weight, plan, self._precision)
            except Declined as cause:
                remark = f"it cannot be a MatMulNBits: {cause}"
            else:
                if "com.microsoft" not in self._opsets:
                    self._opsets["com.microsoft"] = 1
                    self._proto.opset_import.add(domain="com.microsoft", version=1)
                return ""
        if not plan.changes:
            raise Declined(plan.reason or remark)
        slow = self._rewriter.fold(weight, plan)
        return remark or slow

    def save(self, out: Path) -> Self:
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

    def _rounds_activations(self) -> bool:
        halves = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
        return any(t.data_type in halves for t in all_tensors(self._proto)) or any(
            re.search("Quantize|QLinear", node.op) or node.integer("to") in halves
            for node in self._graph.nodes
            if node.op == "Cast" or "Q" in node.op
        )

    def compare(self, staged: Self) -> list[str]:
        if not importlib.util.find_spec("onnxruntime"):
            return ["Results were not compared: onnxruntime is not installed."]
        from .compare import compare

        in_f32 = staged._path
        in_int8 = [n for n in staged._graph.nodes if n.integer("accuracy_level") > 1]
        if self._precision == "int8":
            for node in in_int8:
                node.set_integer("accuracy_level", 1)
            in_f32 = staged._path.with_name(f"f32-{staged._path.name}"[:200])
            _write(in_f32, staged._proto)
        had_int8 = any(node.integer("accuracy_level") > 1 for node in self._graph.nodes)
        rounds = had_int8 or self._rounds_activations()
        return compare(self._path, in_f32, staged._path, self._proto.graph, rounds)

    def close(self) -> None:
        self._storage.close()

    def publish(self, staged: Self, out: Path) -> None:
        """The data goes first, under a name that nothing uses, so the last move does it all."""
        stale = _own_data(out)
        if not (out.exists() and out.samefile(self._path)):
            stale = {path for path in stale if path.resolve() not in self._storage.files.values()}
        moves = [*staged._storage.files.values(), staged._path]
        for path in moves:
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        for path in moves:
            path.replace(out.with_name(path.name))
        for path in stale - {out.with_name(path.name) for path in moves}:
            path.unlink(missing_ok=True)
