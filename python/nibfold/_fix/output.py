"""Where an output may go."""

import os
from pathlib import Path

from .._errors import Invalid

# What other programs go by to choose a reader. The onnx package takes the second row for text.
_FORMATS = """.onnx .ort .mlpackage .mlmodel .mlmodelc
.json .onnxjson .onnxtxt .onnxtext .textproto .txtpb .prototxt .pbtxt
.gguf .safetensors .packed .tflite .pt .pth .pte .ckpt .h5 .keras .npy .npz .xml .engine .zip .gz"""


def resolve_output(model: Path, out: Path) -> Path:
    """A link at `out` is replaced, and what it points to is not."""
    target = out.resolve() if out.name in ("", "..") else out.parent.resolve() / out.name
    own, suffix = ".mlpackage" if model.is_dir() else ".onnx", target.suffix.lower()
    if suffix != own and suffix in _FORMATS.split():
        raise Invalid(f"the output {out} is named as {suffix}, but would be an {own}")
    if not target.parent.is_dir():
        raise Invalid(f"there is no folder {target.parent} for the output")
    if target.exists() and not (target.is_dir() if model.is_dir() else target.is_file()):
        kind = "a folder" if target.is_dir() else "a file" if target.is_file() else "no plain file"
        raise Invalid(f"the output {out} is {kind}")
    return target


def flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
