"""The llama.cpp back end, for llama-cpp-python."""

import ctypes
import os

from ._errors import Unsupported


def enable() -> None:
    """Speeds up the models that are loaded from now on. It may be called again.

    Raises Unsupported if this ggml, this CPU or a setting is refused; stderr then says which.
    """
    from importlib.metadata import files

    from llama_cpp.llama_cpp import _lib

    # Only on Windows does a library not give the functions of those that it links.
    libggml = ctypes.CDLL("ggml.dll") if os.name == "nt" else _lib
    (library,) = (file for file in files("nibfold") or () if file.stem == "libggml-nibfold")
    if not libggml.ggml_backend_reg_count():
        libggml.ggml_backend_load_all()
    load = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(("ggml_backend_load", libggml))
    if not load(os.fsencode(library.locate())):
        raise Unsupported("llama-cpp-python runs without nibfold, for the reason on stderr")
