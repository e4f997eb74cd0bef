"""Whole models in llama.cpp's library."""

import os
import re
import resource

import gguf
import numpy as np
import pytest
from driving import THREADS, VOCABULARY, run
from models import LATTICES, finish, tensors


@pytest.fixture(params=["tied-q4_k_m", "experts-q4_0"])
def model(request, models):
    return models[request.param]


def test_each_precision_has_its_error(model):
    exact = run(model.dequantized, "no-flash", backend=False)
    stock = run(model.path, "no-flash", backend=False).error(exact)
    assert 0.5 * stock < run(model.path, "no-flash").error(exact) < 1.2 * stock
    assert 3e-6 < run(model.path, "no-flash", precision="int16").error(exact) < 1e-4
    assert run(model.path, "no-flash", precision="f32").error(exact) < 3e-6


@pytest.mark.parametrize("openmp", [True, False])
def test_loading_and_threads_change_no_bit(model, openmp):
    plain = run(model.path, openmp=openmp)
    for option in ("no-mmap", "pool", "abort", "contexts"):
        other = run(model.path, option, openmp=openmp)
        assert (other.logits == plain.logits).all(), option
        assert len(other.logits) == 3 if option == "contexts" else other.threads <= THREADS
    assert plain.threads <= THREADS
    assert ("OPENMP = 1" in plain.log) == openmp
    assert plain.error(run(model.path, openmp=openmp, backend=False)) < 2e-2


def test_every_quantized_weight_runs_on_a_kernel_and_is_held_once(model):
    log = run(model.path, log="1").log
    stored = gguf.GGUFReader(model.path).tensors
    quantized = {t.name for t in stored if t.tensor_type != gguf.GGMLQuantizationType.F32}
    only_looked_up = {"token_embd.weight"} if model.shape.experts else set()
    kernels = re.findall(r"nibfold: (\S+) \(\w+\) runs on \S*int8", log)
    assert sorted(kernels) == sorted(quantized - only_looked_up)
    assert set(re.findall(r"nibfold: (\S+) \(\w+\) is left in place", log)) == only_looked_up
    assert "read back" not in log
    held = sum(map(float, re.findall(r"model buffer size = +([\d.]+) MiB", log)))
    assert held < 1.05 * sum(t.n_bytes for t in stored) / 2**20


def test_the_graph_is_whole_and_its_attention_is_ours(model):
    ours, stock = run(model.path, log="1"), run(model.path, backend=False)
    assert "Flash Attention enabled" in ours.log
    assert "FLASH_ATTN_EXT runs on f16-f16-f32" in ours.log
    assert re.findall(r"splits = +(\d+)", ours.log)[-1] == "1"
    assert ours.polls > 0.8 * stock.polls > 100


@pytest.mark.parametrize("cache", ["f16", "q8_0"])
@pytest.mark.parametrize("name", ["tied-q4_k_m", "latent", "linear"])
def test_attention_is_no_less_exact_than_ggmls(models, name, cache):
    """The weights are f32, so only the cache and attention round."""
    path = models[name].dequantized
    exact, ours = run(path, "no-flash", backend=False), run(path, cache, log="1")
    assert 0 < ours.error(exact) < 1.05 * run(path, cache, backend=False).error(exact)
    assert f"FLASH_ATTN_EXT runs on {cache}-{cache}" in ours.log
    assert ("GATED_DELTA_NET runs on" in ours.log) == (name == "linear")


def test_the_stacks_of_latent_attention_are_packed(models):
    model = models["latent"]
    ours = run(model.path, "no-flash", precision="f32", log="1")
    assert (
        len(re.findall(r"attn_[kv]_b.weight \(\w+\) runs on", ours.log)) == 2 * model.shape.blocks
    )
    assert ours.error(run(model.dequantized, "no-flash", backend=False)) < 3e-6


def report(outcome):
    """The share that is ours, and the MiB that are packed and in place."""
    (line,) = re.findall(
        r"nibfold: on .* (\d+)% .* (\d+) MiB packed into \d+, (\d+) MiB in place", outcome.log
    )
    return tuple(map(int, line))


@pytest.mark.parametrize("name", ["tied-q4_k_m", "experts-q4_0", "latent", "mixed"])
def test_weights_in_place_give_the_bits_of_packed_ones(models, name):
    path = models[name].path
    packed = run(path)
    share, size, lying = report(packed)
    assert share > 98 and size > 5 and lying == 0
    for ours in (
        run(path, "no-repack"),
        run(path, pack="never"),
        run(path, "no-mmap", pack="never"),
    ):
        assert report(ours) == (share, 0, size)
        assert "nibfold model buffer" not in ours.log and "REPACK model buffer" not in ours.log
        assert (ours.logits == packed.logits).all()


def test_splitting_tensors_is_refused_as_in_stock(model):
    for backend in (False, True):
        with pytest.raises(AssertionError, match="needs >= 1 devices"):
            run(model.path, "split", backend=backend)


@pytest.mark.parametrize("mapping", [(), ("no-mmap",)])
def test_mlock_holds_the_model_once(model, mapping):
    size = sum(t.n_bytes for t in gguf.GGUFReader(model.path).tensors)
    if os.geteuid() and 0 <= resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] < 2 * size:
        pytest.skip("ulimit -l is too low")
    assert run(model.path, *mapping).locked == 0
    assert size < run(model.path, "mlock", *mapping).locked < 1.25 * size


def test_lattices_beside_k_quants_all_run_and_err_no_more_than_stock(models):
    model = models["mixed"]
    exact, stock = (run(p, "no-flash", backend=False) for p in (model.dequantized, model.path))
    ours = run(model.path, "no-flash", log="1")
    assert set(re.findall(r"\((\w+)\) runs on \S*int8", ours.log)) >= {*LATTICES, "q4_K", "q6_K"}
    assert set(re.findall(r"\((\w+)\) is left to ggml", ours.log)) == {"f32"}  # the routers
    assert ours.divergence(exact) < 1.2 * stock.divergence(exact)
    assert run(model.path, "no-flash", precision="f32").error(exact) < 3e-6


@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_halves_are_packed_or_else_left_to_ggml(models, kind):
    """Some CPUs leave them to ggml anyway."""
    model = models[f"tied-{kind}"]
    exact, stock = (run(p, "no-flash", backend=False) for p in (model.dequantized, model.path))
    ours = run(model.path, "no-flash", log="1")
    taken = f"blk.0.ffn_up.weight ({kind}) runs on {kind}-" in ours.log
    assert taken or re.search("(AVX512|FP16_VA) = 1", ours.log)
    assert ours.error(exact) < max(1.1 * stock.error(exact), 3e-6)
    assert (run(model.path, "no-flash", pack="never").logits == stock.logits).all()


def write_adapter(model, dtype):
    path, random, rank = model.path.with_name("adapter.gguf"), np.random.default_rng(2), 8
    writer = gguf.GGUFWriter(path, model.shape.architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", rank)
    for name, (*stack, n, k) in (t for t in tensors(model.shape, VOCABULARY) if len(t[1]) > 1):
        if name.startswith("blk.") and "gate_inp" not in name:
            for end, shape in (("a", (*stack, rank, k)), ("b", (*stack, n, rank))):
                values = 0.1 * random.standard_normal(shape)
                writer.add_tensor(f"{name}.lora_{end}", values.astype(np.float16).astype(dtype))
    finish(writer)
    return path


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_lora_adapters_apply(model, dtype):
    exact = run(model.dequantized, "no-flash", write_adapter(model, np.float32), backend=False)
    assert run(model.path, "no-flash", precision="f32").error(exact) > 0.1
    ours = run(model.path, "no-flash", write_adapter(model, dtype), precision="f32")
    assert ours.error(exact) < (1e-5 if dtype == np.float32 else 1e-3)


@pytest.mark.parametrize("setting", ["precision", "isa", "pack", "log"])
def test_a_wrong_setting_is_named_and_ggml_runs_alone(models, setting):
    path = models["tied-q4_k_m"].path
    ours = run(path, **{setting: "int4"})
    assert f'NIBFOLD_{setting.upper()} is "int4", and not one of' in ours.log
    assert (ours.logits == run(path, backend=False).logits).all()
