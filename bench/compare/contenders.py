"""The contenders, behind one interface."""

import ctypes
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from weights import BLOCK, Floats, Layer

PRECISIONS = {"f32": 0, "int16": 1, "int8": 2}


class Unavailable(Exception):
    """The contender is missing, or is not a build worth comparing with."""


class Contender(Protocol):
    name: str
    about: str

    def plan(self, x: Floats, m: int, precision: str, threads: int) -> None: ...
    def run(self) -> None: ...
    def output(self, layer: int) -> Floats: ...
    def close(self) -> None: ...


class Native:
    """A module that implements contender.h."""

    name = ""

    def __init__(self, folder: Path, layers: list[Layer]) -> None:
        try:
            self.module = ctypes.CDLL(str(folder / f"contender_{self.name}.so"))
        except OSError as error:
            raise Unavailable(str(error)) from error
        self.module.contender_version.restype = ctypes.c_char_p
        self.module.contender_load.restype = ctypes.c_char_p
        self.module.contender_create.restype = ctypes.c_void_p
        self.module.contender_output.restype = ctypes.POINTER(ctypes.c_float)
        version = self.module.contender_version()
        if not version:
            raise Unavailable("this build has neither AVX2 nor NEON")
        self.handle = ctypes.c_void_p(self.module.contender_create(layers[0].bits, len(layers)))
        self.layers, self.m = layers, 0
        layouts = set()
        for index, layer in enumerate(layers):
            data = self.encode(layer)
            n, k = ctypes.c_int64(layer.n), ctypes.c_int64(layer.k)
            layouts.add(self.module.contender_load(self.handle, index, n, k, data.ctypes).decode())
        self.about = f"{version.decode()} ({', '.join(sorted(layouts))})"

    def encode(self, layer: Layer) -> NDArray[np.uint8]:
        raise NotImplementedError

    def plan(self, x: Floats, m: int, precision: str, threads: int) -> None:
        self.m = m
        self.module.contender_plan(
            self.handle, x.ctypes, ctypes.c_int64(m), PRECISIONS[precision], threads
        )

    def run(self) -> None:
        self.module.contender_run(self.handle)

    def output(self, layer: int) -> Floats:
        pointer = self.module.contender_output(self.handle, layer)
        return np.ctypeslib.as_array(pointer, (self.m, self.layers[layer].n))

    def close(self) -> None:
        self.module.contender_destroy(self.handle)


class Nibfold(Native):
    name = "nibfold"

    def encode(self, layer: Layer) -> NDArray[np.uint8]:
        return np.concatenate([layer.codes.ravel(), layer.scales.view(np.uint8).ravel()])

    def read(self) -> None:
        self.module.contender_read(self.handle)


class Ggml(Native):
    name = "ggml"

    def encode(self, layer: Layer) -> NDArray[np.uint8]:
        blocks = np.empty((*layer.scales.shape, 2 + layer.codes.shape[-1]), np.uint8)
        blocks[..., :2] = layer.scales[..., None].view(np.uint8)
        if layer.bits == 8:
            blocks[..., 2:] = layer.codes ^ 0x80
        else:  # byte j holds codes j and j + 16
            first, second = layer.codes[..., :8], layer.codes[..., 8:]
            blocks[..., 2::2] = first & 15 | second << 4
            blocks[..., 3::2] = first >> 4 | second & 0xF0
        return blocks


class OnnxRuntime:
    """One session of MatMulNBits nodes, with its inputs and outputs bound in advance."""

    name = "onnxruntime"

    def __init__(self, _: Path, layers: list[Layer]) -> None:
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
                f"codes{i}": layer.codes,
                f"scales{i}": layer.scales.astype(np.float32),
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
                    bits=layer.bits,
                    block_size=BLOCK,
                    accuracy_level=accuracy_level,
                )
            )
        return bytes(model.SerializeToString())

    def plan(self, x: Floats, m: int, precision: str, threads: int) -> None:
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
