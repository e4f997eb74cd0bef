import copy
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import nibfold
import pytest
import tokenizers
import torch
import transformers
from checkpoints import (
    FAMILIES,
    MODELS,
    ODD_MODELS,
    assert_same_model,
    dense,
    edit,
    inputs,
    logits,
    save_quantized,
)
from manual import run_samples
from nibfold.torch import Linear, Weight, swap
from nibfold.torch._stored import Stored

TOOL = Path(__file__).parents[3] / "build/nibfold"


@pytest.fixture
def never_dense(monkeypatch):
    """Fails on any dense copy of a packed weight, or of a quantized one in a file."""
    dequantize = nibfold.Tensor.dequantize

    def only_floats(tensor, *args):
        assert tensor.type in ("f32", "f16", "bf16")
        return dequantize(tensor, *args)

    monkeypatch.setattr(nibfold.Tensor, "dequantize", only_floats)
    monkeypatch.setattr(Weight, "dequantize", lambda weight: pytest.fail(f"{weight} made dense"))


def assert_all_packed(model):
    kinds = (torch.nn.Linear, transformers.pytorch_utils.Conv1D)
    layers = [module for module in model.modules() if isinstance(module, kinds)]
    assert layers and all(isinstance(layer.weight, Weight) for layer in layers)
    assert not any(isinstance(t, Stored) for t in (*model.parameters(), *model.buffers()))
    stacks = [module.down_proj for module in model.modules() if hasattr(module, "_apply_gate")]
    assert all(isinstance(stack, Weight) for stack in stacks)


CASES = [(name, "gptq") for name in MODELS] + [
    (name, family) for name in ("llama", "qwen3_moe") for family in FAMILIES if family != "gptq"
]
CASES += [("gpt2", "awq"), ("gpt2", "nf4"), ("gpt2", "act_order"), ("nomic_bert", "act_order")]


@pytest.mark.parametrize("name, family", CASES)
def test_a_quantized_model_is_its_dequantized_twin(name, family, tmp_path, never_dense):
    reference = save_quantized(name, family, tmp_path)
    model = nibfold.from_pretrained(tmp_path)
    assert_all_packed(model)
    assert model.num_parameters() == reference.num_parameters()
    assert_same_model(model, reference)


@pytest.mark.parametrize("name", MODELS | ODD_MODELS)
def test_a_dense_model_stays_exact(name, tmp_path):
    reference = dense(name)
    reference.save_pretrained(tmp_path)
    for model in (nibfold.from_pretrained(tmp_path), swap(copy.deepcopy(reference))):
        assert_all_packed(model)
        assert_same_model(model, reference)
        with torch.inference_mode():
            torch.testing.assert_close(logits(model), logits(reference), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["gemma3", "falcon", "gpt_oss"])
def test_layers_of_other_classes_are_not_made_dense(name, never_dense):
    assert logits(swap(dense(name))).isfinite().all()


def test_stacks_of_experts_as_mlx_names_them(tmp_path, never_dense):
    def stack(tensors, _):
        for name in [name for name in tensors if ".experts.0." in name]:
            each = [tensors.pop(name.replace(".experts.0.", f".experts.{e}.")) for e in range(4)]
            tensors[name.replace(".experts.0.", ".switch_mlp.")] = torch.stack(each)

    reference = save_quantized("qwen3_moe", "mlx", tmp_path)
    edit(tmp_path, stack)
    assert_same_model(nibfold.from_pretrained(tmp_path), reference)


def test_gpt_osss_experts_in_mxfp4(tmp_path, never_dense):
    reference, levels = dense("gpt_oss"), torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    reference.save_pretrained(tmp_path)

    def quantize(tensors, config):
        config["quantization_config"] = {"quant_method": "mxfp4"}
        for name in [name for name in tensors if name.endswith("_proj")]:
            experts, k, n = tensors.pop(name).shape
            codes, powers = (
                torch.randint(most, (experts, n, k // 32, last))
                for most, last in [(16, 32), (3, 1)]
            )
            tensors[f"{name}_blocks"] = (codes[..., ::2] | codes[..., 1::2] << 4).byte()
            tensors[f"{name}_scales"] = (120 + powers[..., 0]).byte()
            values = torch.cat([levels, -levels])[codes] * 2.0 ** (powers - 7)
            reference.get_parameter(name).data = values.flatten(2).mT.contiguous()

    edit(tmp_path, quantize)
    assert_same_model(nibfold.from_pretrained(tmp_path), reference)


def test_a_weight_in_pieces_reads_as_the_dense_one(tmp_path):
    reference = save_quantized("mixtral", "act_order", tmp_path)
    found, expected = (
        m.model.layers[1].mlp.experts.gate_up_proj
        for m in (nibfold.from_pretrained(tmp_path), reference)
    )
    assert len(found.pieces) == 8
    assert torch.equal(found.dequantize(), expected) and torch.equal(found[2], expected[2])


def test_awqs_scales_after_an_activation_are_applied(tmp_path):
    reference, scales = save_quantized("falcon", "awq", tmp_path), torch.rand(2, 256) + 0.5
    for layer, own in zip(reference.transformer.h, scales, strict=True):
        layer.mlp.dense_4h_to_h.weight.data /= own
    added = {f"transformer.h.{i}.mlp.act.scales": own for i, own in enumerate(scales)}
    edit(tmp_path, lambda tensors, _: tensors.update(added))
    model = nibfold.from_pretrained(tmp_path)
    model.save_pretrained(tmp_path / "saved")
    for twin in (pickle.loads(pickle.dumps(model)), nibfold.from_pretrained(tmp_path / "saved")):
        assert_same_model(twin, reference)


def test_tensors_that_change_nothing_are_passed_over(tmp_path):
    reference = save_quantized("llama", "fp8", tmp_path)
    added = {
        f"{LAYER}.bias": torch.zeros(96),
        f"{LAYER}.input_scale": torch.tensor(0.5),
        "model.layers.0.self_attn.k_scale": torch.tensor([0.5]),
        "model.layers.2.input_layernorm.weight": torch.ones(64),
    }
    edit(tmp_path, lambda tensors, _: tensors.update(added))
    assert_same_model(nibfold.from_pretrained(tmp_path), reference)


def test_experts_may_be_kept_dense_beside_packed_ones():
    model = swap(dense("mixtral"), keep="*.0.mlp.experts")
    assert [isinstance(layer.mlp.experts.down_proj, Weight) for layer in model.model.layers] == [
        0,
        1,
    ]
    assert_same_model(model, dense("mixtral"))


def test_a_tied_embedding_is_held_once(tmp_path):
    def store_both(tensors, _):
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]

    save_quantized("llama", "gptq", tmp_path)
    edit(tmp_path, store_both)
    model = nibfold.from_pretrained(tmp_path)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    edit(tmp_path, lambda tensors, _: tensors["lm_head.weight"][-1].neg_())
    model = nibfold.from_pretrained(tmp_path)
    assert torch.equal(model.lm_head.weight[-1], -model.model.embed_tokens.weight[-1])


@pytest.mark.parametrize("name", ["llama", "gpt2", "qwen3_moe", "gpt_oss", "llama4", "jetmoe"])
def test_bits_round_as_the_tool_does_and_its_file_opens(name, tmp_path, never_dense):
    reference = dense(name)
    reference.generation_config.max_length = 77
    reference.save_pretrained(tmp_path / "dense")
    packed = tmp_path / "model.packed"
    subprocess.run([TOOL, "pack", tmp_path / "dense", "--bits", "4", "-o", packed], check=True)
    rounded, opened = (
        nibfold.from_pretrained(tmp_path / "dense", bits=4),
        nibfold.from_pretrained(packed),
    )
    assert_same_model(opened, rounded)
    assert opened.generation_config.max_length == 77
    error = (logits(rounded) - logits(reference)).norm() / logits(reference).norm()
    assert 1e-3 < error < 0.4


@pytest.mark.parametrize(
    "name, family", [("llama", "gptq"), ("gpt2", "awq"), ("t5", "gptq"), ("mixtral", "act_order")]
)
def test_saving_and_copying_keep_every_weight(name, family, tmp_path, never_dense):
    save_quantized(name, family, tmp_path)
    model = nibfold.from_pretrained(tmp_path)
    expected, other = logits(model), swap(dense(name))
    model.save_pretrained(tmp_path / "shards", max_shard_size="20KB")
    model.save_pretrained(tmp_path)  # over its own source
    torch.save(model.state_dict(), tmp_path / "state.pt")
    other.load_state_dict(torch.load(tmp_path / "state.pt"))
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model)), other, model]
    for twin in copies + [nibfold.from_pretrained(tmp_path / end) for end in ("", "shards")]:
        assert torch.equal(logits(twin), expected)
        assert twin.num_parameters() == model.num_parameters()
    with pytest.raises(RuntimeError):
        type(model).from_pretrained(tmp_path)


def test_layers_swapped_by_hand_are_saved(tmp_path):
    model = dense("qwen3")
    model.lm_head = Linear(nibfold.quantize(model.lm_head.weight))
    model.save_pretrained(tmp_path)
    assert_same_model(nibfold.from_pretrained(tmp_path), model)


def test_a_pickle_runs_in_a_process_that_imported_nothing(tmp_path):
    model = swap(dense("qwen3_moe"))
    (tmp_path / "model").write_bytes(pickle.dumps((model, inputs(), logits(model))))
    script = "import pickle; m, x, y = pickle.load(open('model', 'rb')); assert m(**x).logits.flatten(0, 1).allclose(y, atol=1e-4)"  # noqa: E501
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("name", ["llama", "qwen3_moe", "t5"])
def test_it_compiles_as_one_graph(name, never_dense):
    model = swap(dense(name), bits=4)
    expected = logits(model)
    model.compile(fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(logits(model), expected, atol=1e-4, rtol=0)


def test_other_dtypes_classes_and_precisions(tmp_path):
    reference = save_quantized("llama", "gptq", tmp_path)
    exact = logits(reference)
    for options in ({"dtype": torch.bfloat16}, {"dtype": "float16"}, {"precision": "int8"}):
        found = logits(nibfold.from_pretrained(tmp_path, **options))
        assert 1e-4 < (found - exact).norm() / exact.norm() < 0.05
    base = nibfold.from_pretrained(tmp_path, model_class=transformers.AutoModel, use_cache=False)
    assert type(base) is transformers.LlamaModel and not base.config.use_cache
    x = inputs()
    torch.testing.assert_close(base(**x)[0], reference.model(**x)[0], atol=1e-4, rtol=0)


def test_training_and_gpus_are_refused(tmp_path):
    save_quantized("qwen3_moe", "gptq", tmp_path)
    model = nibfold.from_pretrained(tmp_path)
    x = inputs()
    loss = model(**x, labels=x["input_ids"]).loss
    with pytest.raises(nibfold.Unsupported, match="no backward pass"):
        loss.backward()
    with pytest.raises(nibfold.Unsupported, match="only on the CPU"):
        model.to("cuda" if torch.cuda.is_available() else "meta")
    with pytest.raises(nibfold.Unsupported, match="only on the CPU"):
        nibfold.from_pretrained(tmp_path, device_map="cuda")


LAYER = "model.layers.1.mlp.up_proj"


def drop_a_layer(tensors, config):
    for name in [name for name in tensors if name.startswith(LAYER)]:
        del tensors[name]


@pytest.mark.parametrize(
    "change, message",
    [
        (drop_a_layer, f"lacks {LAYER}.weight"),
        (lambda t, _: t.pop("model.norm.weight"), "lacks model.norm.weight"),
        (lambda t, _: t.pop(f"{LAYER}.scales"), LAYER),
        (lambda t, _: t.update({f"{LAYER}.signs": torch.ones(64)}), f"{LAYER}.*signs"),
        (lambda t, _: t.update({f"{LAYER}.bias": torch.ones(96)}), f"{LAYER}.bias may change"),
        (lambda t, _: t.update({"model.norm.shift": torch.ones(64)}), "norm.shift may change"),
        (lambda _, c: c.update(intermediate_size=128), r"down_proj.weight of shape \[64, 96\]"),
        (lambda _, c: c["quantization_config"].update(quant_method="aqlm"), "layers.0.*aqlm"),
        (lambda _, c: c.update(architectures=["pipeline"]), "give model_class"),
    ],
)
def test_what_cannot_be_read_is_named(change, message, tmp_path):
    save_quantized("llama", "gptq", tmp_path)
    edit(tmp_path, change)
    with pytest.raises(nibfold.Error, match=message):
        nibfold.from_pretrained(tmp_path)


def test_a_missing_weight_is_not_made_up_first(tmp_path):
    resource = pytest.importorskip("resource")
    save_quantized("llama", "gptq", tmp_path)
    edit(tmp_path, lambda _, config: config.update(intermediate_size=1 << 21))  # 3 GiB
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with pytest.raises(nibfold.Invalid, match="of shape"):
        nibfold.from_pretrained(tmp_path)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.5 * before


def test_bad_requests(tmp_path):
    save_quantized("llama", "gptq", tmp_path)
    for path, options, message in [
        (tmp_path, {"bits": 4}, "quantized already"),
        (tmp_path / "twin", {"bits": 9}, "not 2 to 8"),
        (tmp_path, {"precision": "int4"}, "not one of"),
        (tmp_path / "absent", {}, "absent"),
        (Path(__file__).parents[2] / "data/whole-gguf.safetensors", {}, "nibfold-llama"),
    ]:
        with pytest.raises(nibfold.Error, match=message):
            nibfold.from_pretrained(path, **options)


def test_a_folders_code_runs_only_if_trusted(tmp_path, monkeypatch):
    reference = save_quantized("llama", "gptq", tmp_path)
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "m"))
    monkeypatch.setenv("RAN", "")
    (tmp_path / "own.py").write_text(
        "import os\nimport transformers\nos.environ['RAN'] = 'yes'\n"
        "class Own(transformers.LlamaForCausalLM): pass\n"
    )
    own = {"architectures": ["Own"], "auto_map": {"AutoModelForCausalLM": "own.Own"}}
    edit(tmp_path, lambda _, config: config.update(own))
    with pytest.raises(nibfold.Unsupported, match="trust_remote_code"):
        nibfold.from_pretrained(tmp_path)
    assert not os.environ["RAN"]
    model = nibfold.from_pretrained(tmp_path, trust_remote_code=True)
    assert type(model).__name__ == "Own" and os.environ["RAN"]
    torch.testing.assert_close(logits(model), logits(reference), atol=1e-4, rtol=0)


def test_a_name_on_the_hub_is_found_in_its_cache(tmp_path):
    repository = tmp_path / "models--someone--tiny"
    reference = save_quantized("llama", "gptq", repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    model = nibfold.from_pretrained("someone/tiny", cache_dir=tmp_path, local_files_only=True)
    assert model.name_or_path == "someone/tiny"
    assert "quantization_config" not in json.loads(model.config.to_json_string())
    assert_same_model(model, reference)


def test_the_manuals_samples(tmp_path):
    reference = save_quantized("llama", "gptq", tmp_path)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "Hello": 1}, "?"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path)
    names = run_samples("pytorch.md", name=tmp_path)
    assert torch.equal(names["tokens"], reference.generate(torch.tensor([[1]]), max_new_tokens=20))
    assert names["y"].shape == (3, 32)
