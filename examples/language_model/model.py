"""A decoder from ONNX Runtime's model builder, with a key-value cache that stays in place."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray

LONGEST = 512  # tokens in one call
PROVIDERS = ("NibfoldExecutionProvider", "CPUExecutionProvider")


@dataclass(frozen=True)
class Setup:
    plugin: bool
    precision: str

    def __str__(self) -> str:
        return f"{'nibfold' if self.plugin else 'stock'} {self.precision}"

    def file(self, folder: Path) -> Path:
        """The builder's own file has accuracy_level 4. For f32, a copy has 1."""
        original, copy = folder / "model.onnx", folder / "model-accuracy-1.onnx"
        if self.precision != "f32":
            return original
        if not copy.exists():
            model = onnx.load(original, load_external_data=False)
            for attribute in (a for node in model.graph.node for a in node.attribute):
                if attribute.name == "accuracy_level":
                    attribute.i = 1
            onnx.save(model, copy)
        return copy


def add_provider(options: ort.SessionOptions, plugin: Path) -> None:
    def devices(name: str) -> list[object]:
        return [device for device in ort.get_ep_devices() if device.ep_name == name]

    if not devices(PROVIDERS[0]):
        ort.register_execution_provider_library("nibfold", str(plugin))
    for name in PROVIDERS:
        options.add_provider_for_devices(devices(name), {})


class Decoder:
    def __init__(self, folder: Path, plugin: Path, setup: Setup, threads: int, room: int) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        if setup.plugin:
            add_provider(options, plugin)
        if setup.precision == "int16":
            options.add_session_config_entry("nibfold.precision", "int16")
        file = setup.file(folder)
        start = time.perf_counter()
        self.session = ort.InferenceSession(file, options)
        self.load_seconds = time.perf_counter() - start

        config = json.loads((folder / "genai_config.json").read_text())["model"]
        shape = 1, config["decoder"]["num_key_value_heads"], room, config["decoder"]["head_size"]
        self.binding = self.session.io_binding()
        self.cache = []
        for name in (i.name for i in self.session.get_inputs() if i.name.startswith("past")):
            self.cache.append(ort.OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32)))
            self.binding.bind_ortvalue_input(name, self.cache[-1])
            self.binding.bind_ortvalue_output(
                name.replace("past_key_values", "present"), self.cache[-1]
            )
        self.logits = np.empty((LONGEST, config["vocab_size"]), np.float32)
        self.length = 0

    def feed(self, tokens: list[int], keep: int | None = None) -> NDArray[np.float32]:
        """Appends tokens to the context, or to the first `keep` of it, and returns their logits
        until the next call."""
        self.length = len(tokens) + (self.length if keep is None else keep)
        logits = self.logits[: len(tokens)]
        ids, mask = np.array([tokens], np.int64), np.ones((1, self.length), np.int64)
        self.binding.bind_cpu_input("input_ids", ids)
        self.binding.bind_cpu_input("attention_mask", mask)
        self.binding.bind_output(
            "logits", "cpu", 0, np.float32, (1, *logits.shape), logits.ctypes.data
        )
        self.session.run_with_iobinding(self.binding)
        return logits

    def generate(self, prompt: list[int], count: int, stop: int) -> list[int]:
        tokens = [int(self.feed(prompt, keep=0)[-1].argmax())]
        while len(tokens) < count and tokens[-1] != stop:
            tokens.append(int(self.feed(tokens[-1:])[-1].argmax()))
        return tokens
