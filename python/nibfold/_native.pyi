from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Arrays are contiguous. A tensor is a nibfold._description.Description.
_Array: TypeAlias = NDArray[Any]
_Tensor: TypeAlias = tuple[Any, ...]
_Shape: TypeAlias = tuple[int | None, ...]
_ShapeOp: TypeAlias = tuple[int, int, tuple[int, ...]]  # kind, dialect, arguments
_Place: TypeAlias = tuple[int, ...]  # address, type, and strides of sequences, heads and tokens
_Made: TypeAlias = tuple[object, tuple[Any, ...]]  # the owner of new buffers, and a description
_Weights: TypeAlias = tuple[object, tuple[int, int], int, int]  # handle, address and size, N, K
_Address: TypeAlias = int | _Array | None

MAX_HEAD_LENGTH: int
MAX_LAYERS: int
VERSION: str
BITS: dict[str, int]
BLOCK_BYTES: dict[str, int]
CACHE_TYPES: dict[str, int]
COREML_OPS: dict[str, int]
DIALECTS: dict[str, int]
OFFSET_KINDS: dict[str, int]
ORIENTATIONS: dict[str, int]
PASSES: dict[str, int]
PRECISIONS: dict[str, int]
SHAPE_OPS: dict[str, int]
TYPES: dict[str, int]

def fold(tensor: _Tensor, op: _ShapeOp = ..., /) -> _Made: ...
def slice(tensor: _Tensor, axis: int, first: int, count: int, /) -> _Made: ...
def import_gguf(type: int, shape: tuple[int, ...], blocks: _Array, /) -> _Made: ...
def concat(tensors: tuple[_Tensor, ...], axis: int, /) -> _Made: ...
def quantize(
    dense: _Tensor,
    type: int,
    scale_type: int,
    offset_kind: int,
    block: tuple[int, ...],
    search: bool,
    /,
) -> _Made: ...
def dequantize(tensor: _Tensor, type: int, out: _Array, /) -> None: ...
def from_coreml(
    op: int, data: _Tensor, values: _Tensor, offset: _Tensor | None, axis: int, /
) -> _Made: ...
def coreml_check(tensor: _Tensor, op: int, /) -> None: ...
def export_matmulnbits(tensor: _Tensor, /) -> tuple[int, int, bytes, bytes, bytes | None]: ...
def pack(tensor: _Tensor, orientation: int, /) -> _Weights: ...
def pack_gguf(type: int, n: int, k: int, blocks: _Array, /) -> _Weights: ...
def open_weights(packed: _Array, /) -> _Weights: ...
def read_rows(weights: object, indices: NDArray[np.int64], out: NDArray[np.float32], /) -> None: ...
def matmul(
    layers: tuple[tuple[object, _Address, int, _Address], ...],  # weights, y, y's stride, bias
    m: int,
    x: _Address,
    x_type: int,
    y_type: int,
    bias_type: int,
    precision: int,
    threads: int,
    lent: bool,
    routing: tuple[int, int, _Address, bool] = ...,  # experts, choices, ids, x_per_choice
    /,
) -> None: ...
def attention(
    shape: tuple[int, ...],  # sequences, heads of q and of k, tokens, keys, cache_tokens, 2 lengths
    q: _Place,
    k: _Place,
    v: _Place,
    out: _Place,
    mask: _Place,
    mask_shape: tuple[int, ...],
    lengths: _Array | None,
    rows: _Array | None,
    causal: bool,
    window: int,
    scale: float,
    soft_cap: float,
    slopes: _Array | None,
    sinks: _Array | None,
    precision: int,
    threads: int,
    lent: bool,
    /,
) -> None: ...
def after_fork() -> None: ...
def lend_threads(torch_parallel_for: int, /) -> None: ...
def learn_dtypes(types: dict[Any, int], /) -> None: ...
def linear(
    x: Any,  # noqa: ANN401
    calls: tuple[tuple[object, int, int, int, object], ...],  # weights, N, K, precision, bias
    threads: int,
    /,
) -> tuple[Any, ...] | None: ...  # None unless all is contiguous, of one dtype and in shape
def snapshot(tensor: object, /) -> object: ...
def graph_create() -> object: ...
def graph_input(graph: object, name: str, shape: _Shape, /) -> int: ...
def graph_constant(graph: object, name: str, tensor: _Tensor, /) -> int: ...
def graph_shape_op(graph: object, name: str, x: int, op: _ShapeOp, /) -> int: ...
def graph_cast(graph: object, name: str, x: int, type: int, /) -> int: ...
def graph_slice(graph: object, name: str, x: int, axis: int, first: int, count: int, /) -> int: ...
def graph_concat(graph: object, name: str, values: NDArray[np.uint64], axis: int, /) -> int: ...
def graph_matmul(
    graph: object, name: str, x: int, y: int, turn_x: bool, turn_y: bool, /
) -> int: ...
def graph_linear(graph: object, name: str, x: int, weight: int, bias: int, /) -> int: ...
def graph_add(graph: object, name: str, x: int, y: int, subtract: bool, /) -> int: ...
def graph_opaque(
    graph: object, name: str, label: str, operands: NDArray[np.uint64], shape: _Shape, /
) -> int: ...
def graph_output(graph: object, value: int, /) -> int: ...
def graph_optimize(
    graph: object, passes: NDArray[np.intc], /
) -> list[tuple[str, bool, int, str]]: ...
def graph_next(graph: object, value: int, /) -> int: ...
def graph_describe(graph: object, value: int, /) -> tuple[Any, ...]: ...
def graph_tensor(graph: object, value: int, /) -> _Made: ...
def graph_print(graph: object, /) -> str: ...
