"""nibfold.open, and packed weights as bytes."""

import copy
import gc
import json
import os
import pickle

import nibfold
import numpy as np
import pytest
from golden import FOLDER, needs_model_files, same_bits

pytestmark = needs_model_files

DATA = FOLDER.parent / "data"
MODELS = sorted((FOLDER / "models").iterdir()) + sorted(DATA.glob("*.safetensors"))


def write(path, tensors):
    """A safetensors file, from names to a dtype and an array."""
    header, data = {}, b""
    for name, (dtype, array) in tensors.items():
        span = [len(data), len(data := data + array.tobytes())]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.name)
def test_a_tensor_and_its_packed_weight_agree(path):
    model = nibfold.open(path, orientation="nk")
    entries = [e for e in model.values() if e.quantized and len(e.shape) > 1]
    assert entries
    for entry in entries:
        values, packed = entry.numpy(), entry.pack()
        assert values.shape == entry.shape
        rows = np.swapaxes(values, -1, -2) if entry.orientation == "kn" else values
        assert same_bits(packed.rows(np.arange(packed.shape[0])), rows.reshape(packed.shape))


def test_what_is_borrowed_outlives_the_model():
    def borrow():
        model = nibfold.open(DATA / "whole-llama.safetensors")
        packed = next(entry for entry in model.values() if entry.in_place).pack()
        norm = next(entry for entry in model.values() if entry.keep == "vector").tensor()
        config = model.attachments["config.json"]
        model.verify()
        model.evict()
        return packed, norm, config, (bytes(packed), norm.dequantize(), model.metadata())

    packed, norm, config, expected = borrow()
    gc.collect()
    assert bytes(packed) == expected[0] and same_bits(norm.dequantize(), expected[1])
    assert json.loads(config.tobytes())["architectures"] == expected[2]["architectures"]


def test_act_order_is_kept(tmp_path):
    rng = np.random.default_rng(0)
    codes, groups = rng.integers(0, 16, (64, 8), np.uint32), rng.permutation(64) // 32
    scales = rng.random((2, 8)).astype("f2")
    words = sum(codes[i::8] << 4 * i for i in range(8))
    parts = {
        "qweight": ("I32", words),
        "scales": ("F16", scales),
        "g_idx": ("I32", groups.astype("i4")),
        "qzeros": ("I32", np.full((2, 1), 0x77777777, "i4")),
    }
    write(tmp_path / "model.safetensors", {f"q_proj.{end}": part for end, part in parts.items()})
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True}
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": settings}))
    t = nibfold.open(tmp_path)["q_proj.weight"].tensor()
    expected = (codes.astype("f") - 8) * scales[groups]
    assert same_bits(pickle.loads(pickle.dumps(t)).transpose().dequantize(), expected)
    axis, order = t.order
    assert axis == 1 and list(groups[order]) == sorted(groups)


def test_plain_arrays_and_hyperparameters(tmp_path):
    arrays = {
        "ids": ("I64", np.arange(6).reshape(2, 3)),
        "flag": ("BOOL", np.array(True)),
        "none": ("I32", np.zeros(0, "i4")),
    }
    model = nibfold.open(write(tmp_path / "naïve.safetensors", arrays))
    assert sorted(model) == sorted(arrays)
    assert all(same_bits(model[name].numpy(), array) for name, (_, array) in arrays.items())
    with pytest.raises(nibfold.Unsupported, match="ids"):
        model["ids"].tensor()
    with pytest.raises(nibfold.Unsupported, match="checksums"):
        model.verify()
    assert "general.architecture" in nibfold.open(DATA / "whole-gguf.safetensors").metadata()


def test_a_files_text_cannot_steer_a_terminal(tmp_path):
    model = nibfold.open(write(tmp_path / "m.safetensors", {"a\x1b[2J": ("I64", np.arange(2))}))
    (entry,) = model.values()
    with pytest.raises(nibfold.Error) as caught:
        entry.pack()
    assert all(r"a\x1b" in str(text) for text in (caught.value, entry, entry.problem))


def test_attachments_are_written_only_as_new_files_of_the_folder(tmp_path):
    model = nibfold.open(DATA / "whole-llama.safetensors")
    for _ in range(2):
        model.save_attachments(tmp_path / "files")
    assert sorted(os.listdir(tmp_path / "files")) == sorted(model.attachments)
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(FileExistsError):
        model.save_attachments(tmp_path)
    model.attachments["../escape"] = np.zeros(1, np.uint8)
    with pytest.raises(nibfold.Invalid, match="escape"):
        model.save_attachments(tmp_path / "files")
    assert sorted(os.listdir(tmp_path)) == ["config.json", "files"]


def test_what_is_no_model_is_refused(tmp_path):
    (tmp_path / "short.safetensors").write_bytes(b"abc")
    for path in (tmp_path / "short.safetensors", tmp_path / "absent"):
        with pytest.raises(nibfold.Error, match=path.name):
            nibfold.open(path)
    with pytest.raises(nibfold.Invalid, match="orientation"):
        nibfold.open(DATA / "version-2.safetensors", orientation="rows")


def test_packed_weights_are_copied_and_pickled():
    rng = np.random.default_rng(0)
    packed, x = nibfold.quantize(rng.normal(size=(24, 64))).pack(), rng.normal(size=(2, 64))
    data = bytes(packed)
    for twin in (
        copy.deepcopy(packed),
        pickle.loads(pickle.dumps(packed)),
        nibfold.Packed.from_bytes(data),
    ):
        assert same_bits(twin(x), packed(x))
    for damaged in (b"", data[:-1], data + b"\0", b"x" + data[1:]):
        with pytest.raises(nibfold.Invalid):
            nibfold.Packed.from_bytes(damaged)
    for indices in ([24], [-1], [0.5]):
        with pytest.raises(nibfold.Invalid):
            packed.rows(indices)
