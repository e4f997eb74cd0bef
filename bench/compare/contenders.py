"""The contenders, behind one interface."""

import ctypes
import os
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from weights import FORMATS, Batches, Bytes, Floats, Layer

PRECISIONS = {"f32": 0, "int16": 1, "int8": 2}


class Unavailable(Exception):
    """The contender is missing, or is not a build worth comparing with."""


class Contender(Protocol):
    name: str
    about: str
    precisions: tuple[str, ...]

    def plan(self, batches: Batches, precision: str, threads: int) -> None: ...
    def run(self) -> None: ...
    def output(self, layer: int) -> Floats: ...
    def close(self) -> None: ...


class GgufWeight(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_int),
        ("n", ctypes.c_int64),
        ("k", ctypes.c_int64),
        ("blocks", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("experts", ctypes.c_int64),
        ("x_per_choice", ctypes.c_bool),
    )


class NativeBatches(ctypes.Structure):
    _fields_ = (
        ("x", ctypes.c_void_p),
        ("m", ctypes.c_int64),
        ("passes", ctypes.c_int64),
        ("choices", ctypes.c_int64),
        ("ids", ctypes.c_void_p),
    )


def gguf_weight(layer: Layer, rows: Bytes, experts: int = 0) -> GgufWeight:
    n, data = len(rows) // max(1, experts), rows.ctypes.data
    return GgufWeight(
        layer.format.number, n, layer.k, data, rows.nbytes, experts, layer.x_per_choice
    )


class Native:
    """A module that implements contender.h."""

    name: str
    precisions: tuple[str, ...]
    lattice_flag = 0  # added to the number of such a type

    def __init__(self, module: Path, layers: list[Layer], library: bytes, variant: str) -> None:
        try:
            self.module = ctypes.CDLL(str(module))
        except OSError as error:
            raise Unavailable(str(error)) from error
        self.module.contender_version.restype = ctypes.c_char_p
        self.module.contender_load.restype = ctypes.c_char_p
        self.module.contender_create.restype = ctypes.c_void_p
        self.module.contender_output.restype = ctypes.POINTER(ctypes.c_float)
        self.handle = ctypes.c_void_p(
            self.module.contender_create(len(layers), library, variant.encode())
        )
        version = self.module.contender_version(self.handle)
        if not version:
            self.close()
            raise Unavailable("this build has neither AVX2 nor NEON")
        self.layers, self.rows = layers, 0
        self.layouts: set[str] = set()
        self.load()
        self.about = f"{version.decode()} ({', '.join(sorted(self.layouts))})"

    def load(self) -> None:
        for index, layer in enumerate(self.layers):
            weight = gguf_weight(layer, layer.blocks, layer.experts)
            weight.type += self.lattice_flag * layer.format.is_lattice
            layout = self.module.contender_load(self.handle, index, ctypes.byref(weight))
            self.layouts.add(layout.decode())

    def unload(self) -> None:
        self.module.contender_unload(self.handle)

    def dequantize(self, layer: Layer, expert: int, features: slice) -> Floats:
        rows = np.ascontiguousarray(layer.blocks[expert * layer.n :][: layer.n][features])
        values = np.empty((len(rows), layer.k), np.float32)
        weight = ctypes.byref(gguf_weight(layer, rows))
        self.module.contender_dequantize(self.handle, weight, values.ctypes)
        return values

    def plan(self, batches: Batches, precision: str, threads: int) -> None:
        x, m, ids = batches.x, batches.m, batches.ids
        passes, _, choices = (1, m, 1) if ids is None else ids.shape
        self.batches, self.rows = batches, m * choices  # the module keeps only pointers
        native = NativeBatches(
            x.ctypes.data, m, passes, choices, None if ids is None else ids.ctypes.data
        )
        self.module.contender_plan(
            self.handle, ctypes.byref(native), PRECISIONS[precision], threads
        )

    def run(self) -> None:
        self.module.contender_run(self.handle)

    def output(self, layer: int) -> Floats:
        pointer = self.module.contender_output(self.handle, layer)
        return np.ctypeslib.as_array(pointer, (self.rows, self.layers[layer].n))

    def close(self) -> None:
        self.module.contender_destroy(self.handle)


class Nibfold(Native):
    precisions: tuple[str, ...] = ("f32", "int16", "int8")
    lattice_flag = 0x10000  # NBF_GGUF_EXPANDED

    def __init__(
        self, name: str, folder: Path, layers: list[Layer], library: Path, isa: str
    ) -> None:
        super().__init__(folder / "contender_nibfold.so", layers, os.fsencode(library), isa)
        self.name = name
        self.module.contender_multiply.restype = ctypes.c_bool
        self.module.contender_bytes.restype = ctypes.c_size_t
        packed = self.module.contender_bytes(self.handle)
        self.growth: float = packed / sum(layer.blocks.nbytes for layer in layers)
        self.about += f" in {self.growth:.1%} of the bytes"

    def read(self) -> None:
        self.module.contender_read(self.handle)

    def multiply(self) -> bool:
        return bool(self.module.contender_multiply(self.handle))


class Ggml(Native):
    precisions: tuple[str, ...] = ("int8",)

    def __init__(self, folder: Path, layers: list[Layer], buffer: str) -> None:
        super().__init__(folder / "contender_ggml.so", layers, b"", buffer)
        self.name = f"ggml-{buffer}"


def unsigned_codes(layer: Layer) -> Bytes:
    """Of Q4_0 or Q8_0, in order and low nibble first."""
    codes = layer.blocks[..., 2:]
    if layer.format == FORMATS["q8_0"]:
        return codes ^ np.uint8(0x80)
    even, odd = codes[..., 0::2], codes[..., 1::2]  # byte j holds codes j and j + 16
    return np.concatenate([even & 15 | odd << 4, even >> 4 | odd & 0xF0], -1, dtype=np.uint8)


class OnnxRuntime:
    """One session of MatMulNBits nodes, with its inputs and outputs bound in advance."""

    name = "onnxruntime"
    precisions: tuple[str, ...] = ("f32", "int8")

    def __init__(self, layers: list[Layer]) -> None:
        try:
            import onnx
            import onnxruntime
        except ImportError as error:
            raise Unavailable(str(error)) from error
        self.onnx, self.runtime, self.layers = onnx, onnxruntime, layers
        self.about = str(onnxruntime.__version__)
        self.settings = (0, 0)
        self.session: Any = None
        self.binding: Any = None
        self.outputs: list[Any] = []

    def model(self, accuracy_level: int) -> bytes:
        helper, f32 = self.onnx.helper, self.onnx.TensorProto.FLOAT
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(
            helper.make_graph([], "layers", [], []), ir_version=10, opset_imports=opsets
        )
        graph = model.graph
        for k in {layer.k for layer in self.layers}:
            graph.input.append(helper.make_tensor_value_info(f"x{k}", f32, ["m", k]))
        for i, layer in enumerate(self.layers):
            constants: dict[str, NDArray[Any]] = {
                f"codes{i}": unsigned_codes(layer),
                f"scales{i}": layer.blocks[..., :2].view(np.float16)[..., 0].astype(np.float32),
            }
            graph.initializer.extend(
                self.onnx.numpy_helper.from_array(a, n) for n, a in constants.items()
            )
            graph.output.append(helper.make_tensor_value_info(f"y{i}", f32, ["m", layer.n]))
            graph.node.append(
                helper.make_node(
                    "MatMulNBits",
                    [f"x{layer.k}", *constants],
                    [f"y{i}"],
                    domain="com.microsoft",
                    K=layer.k,
                    N=layer.n,
                    bits=8 if layer.format == FORMATS["q8_0"] else 4,
                    block_size=layer.format.values,
                    accuracy_level=accuracy_level,
                )
            )
        return bytes(model.SerializeToString())

    def plan(self, batches: Batches, precision: str, threads: int) -> None:
        x, m = batches.x, batches.m
        level = 1 if precision == "f32" else 4
        if self.settings != (level, threads):
            self.close()
            options = self.runtime.SessionOptions()
            options.intra_op_num_threads = threads
            # Its threads spin within a run, and leave the cores to the others after it.
            options.add_session_config_entry("session.force_spinning_stop", "1")
            self.session = self.runtime.InferenceSession(
                self.model(level), options, ["CPUExecutionProvider"]
            )
            self.settings = (level, threads)
        self.binding = self.session.io_binding()
        value = self.runtime.OrtValue
        self.outputs = [
            value.ortvalue_from_shape_and_type((m, layer.n), np.float32) for layer in self.layers
        ]
        for i, layer in enumerate(self.layers):
            self.binding.bind_cpu_input(f"x{layer.k}", layer.input(x, m))
            self.binding.bind_ortvalue_output(f"y{i}", self.outputs[i])

    def run(self) -> None:
        self.session.run_with_iobinding(self.binding)

    def output(self, layer: int) -> Floats:
        return np.asarray(self.outputs[layer].numpy())

    def close(self) -> None:
        self.session = self.binding = None
