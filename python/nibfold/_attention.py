"""Fused attention over a cache that stays where it is."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import FLOATS, as_array, as_floats, as_output
from ._errors import Invalid, choose
from ._packed import Precision

_BLOCK = 32  # values, in the quantized types
_NOWHERE = (0, 0, 0, 0, 0)


class _Heads(NamedTuple):
    """[sequences, heads, tokens, length], where `values` values take `size` bytes."""

    array: NDArray[Any]
    type: int
    values: int
    size: int

    @property
    def length(self) -> int:
        return int(self.array.shape[3] * self.array.itemsize // self.size * self.values)

    def place(self) -> tuple[int, ...]:
        axes = zip(self.array.shape[:3], self.array.strides, strict=False)
        strides = (step // self.size * self.values if count > 1 else 0 for count, step in axes)
        return self.array.ctypes.data, self.type, *strides


def _heads(array: NDArray[Any], type: int, values: int = 1, size: int = 0) -> _Heads:
    """Copies only an array whose strides the library cannot follow."""
    size = size or array.itemsize
    steps = [step for count, step in zip(array.shape[:3], array.strides, strict=False) if count > 1]
    in_rows = array.shape[3] == 1 or array.strides[3] == array.itemsize
    if not in_rows or any(step <= 0 or step % size for step in steps):
        array = array.copy()
    return _Heads(array, type, values, size)


def _four_axes(array: NDArray[Any], name: str) -> NDArray[Any]:
    if array.ndim not in (3, 4):
        raise Invalid(
            f"{name} has shape {list(array.shape)}, not [sequences, heads, tokens, length]"
        )
    return array if array.ndim == 4 else array[None]


def _cache(source: object, type: str | None, name: str) -> _Heads:
    if type is None or type in FLOATS:
        found, array = as_floats(source, name)
        if type not in (None, found):
            raise Invalid(f"{name} is {found}, but {name}_type is {type}")
        return _heads(_four_axes(array, name), _native.CACHE_TYPES[found])
    number, size = choose(_native.CACHE_TYPES, type, f"{name}_type"), _native.BLOCK_BYTES[type]
    array = _four_axes(as_array(source, name).values, name)
    if array.dtype != np.uint8 or array.shape[3] % size:
        found = f"{array.dtype} {list(array.shape)}"
        raise Invalid(f"{name} is {found}, not uint8 in {type}'s blocks of {size} bytes")
    return _heads(array, number, _BLOCK, size)


def _mask(source: object, shape: tuple[int, ...]) -> _Heads:
    array = as_array(source, "mask").values
    type, array = ("u8", array) if array.dtype == np.bool_ else as_floats(source, "mask")
    try:
        array = np.broadcast_to(array, shape)
    except ValueError:
        raise Invalid(f"mask of shape {list(array.shape)} does not fit {list(shape)}") from None
    once = tuple(slice(None if step else 1) for step in array.strides[:3])
    return _heads(array[once], _native.TYPES[type])


def _list(source: object, type: type, shape: tuple[int, ...], name: str) -> NDArray[Any] | None:
    """Of np.float32 or np.int32."""
    if source is None:
        return None
    found, array = as_array(source, name)
    if found == "bf16" and array.dtype == np.int16:
        array = (array.astype(np.int32) << 16).view(np.float32)
    if array.shape != shape:
        raise Invalid(f"{name} has shape {list(array.shape)}, not {list(shape)}")
    converted: NDArray[Any] = np.ascontiguousarray(array, type)
    if type is np.int32 and not np.array_equal(converted, array):
        raise Invalid(f"{name} must be integers of 32 bits")
    return converted


def attention(
    q: object,
    k: object,
    v: object,
    mask: object = None,
    *,
    causal: bool = False,
    window: int | None = None,
    lengths: object = None,
    rows: object = None,
    scale: float | None = None,
    soft_cap: float | None = None,
    slopes: object = None,
    sinks: object = None,
    k_type: str | None = None,
    v_type: str | None = None,
    precision: Precision = "f32",
    threads: int | None = None,
    out: object = None,
) -> Any:  # noqa: ANN401
    """softmax(scale * q @ k.T + mask) @ v, as float32 or in `out`.

    Shapes are PyTorch's: [sequences, heads, tokens, length], with or without the first axis. k and
    v may have fewer heads. With a type such as "q8_0", their last axis is ggml's blocks, as uint8.
    `mask` is added if it is float, and hides keys where it is False.

    The queries are the last tokens of their sequence, which has all the keys or `lengths` of them.
    `causal` hides later keys, and `window` those that are so many away. With `rows`, of shape
    [sequences, keys], all sequences share one k and v, and each key is that token of them, or none
    if it is negative. `slopes`, for ALiBi, and `sinks` have a value for each head."""
    q_type, queries = as_floats(q, "q")
    x = _heads(_four_axes(queries, "q"), _native.TYPES[q_type])
    keys, values = _cache(k, k_type, "k"), _cache(v, v_type, "v")
    sequences, heads, tokens, length = x.array.shape
    caches, kv_heads, stored, _ = keys.array.shape
    count = stored if rows is None else (*np.shape(as_array(rows, "rows").values), 0)[1]
    if (caches, keys.length) != (sequences if rows is None else 1, length) or not kv_heads:
        raise Invalid(f"k of shape {list(keys.array.shape)} does not fit q's {list(queries.shape)}")
    if values.array.shape[:3] != keys.array.shape[:3]:
        raise Invalid(
            f"v of shape {list(values.array.shape)} does not fit k's {list(keys.array.shape)}"
        )
    for name, value in (("window", window), ("scale", scale), ("soft_cap", soft_cap)):
        if value is not None and np.float32(value) == 0:
            raise Invalid(f"{name} is 0")
    shape = (*queries.shape[:-1], values.length)
    y_type, y = ("f32", np.empty(shape, np.float32)) if out is None else as_output(out, shape)
    hidden = None if mask is None else _mask(mask, (sequences, heads, tokens, count))
    lists = (
        _list(lengths, np.int32, (sequences,), "lengths"),
        _list(rows, np.int32, (sequences, count), "rows"),
        _list(slopes, np.float32, (heads,), "slopes"),
        _list(sinks, np.float32, (heads,), "sinks"),
    )
    inputs = (x.array, keys.array, values.array, hidden and hidden.array, *lists)
    if out is not None and any(a is not None and np.may_share_memory(y, a) for a in inputs):
        raise Invalid("out overlaps an input")
    if y.size:
        _native.attention(
            (sequences, heads, kv_heads, tokens, count, stored, length, values.length),
            x.place(),
            keys.place(),
            values.place(),
            _heads(_four_axes(y, "out"), _native.TYPES[y_type]).place(),
            hidden.place() if hidden else _NOWHERE,
            hidden.array.shape[:3] if hidden else (0, 0, 0),
            *lists[:2],
            causal,
            window or 0,
            scale or 0,
            soft_cap or 0,
            *lists[2:],
            choose(_native.PRECISIONS, precision, "precision"),
            threads or 0,
            False,
        )
    return y if out is None else out
