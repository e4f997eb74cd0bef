import copy
import io
import os
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import nibfold
import pytest
import torch
from nibfold import _native
from nibfold.torch import Linear, Weight, swap
from torch import nn
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def layer_and_twin(n=48, k=64, **options):
    t, bias = nibfold.quantize(torch.randn(n, k) / 8), torch.randn(n)
    twin = nn.Linear(k, n).requires_grad_(False)
    twin.load_state_dict({"weight": torch.from_numpy(t.dequantize()), "bias": bias})
    return Linear(t, bias, **options), twin


@pytest.fixture
def calls(monkeypatch):
    """The layers and the threads of each usual call."""
    made, linear = [], _native.linear
    monkeypatch.setattr(_native, "linear", lambda *args: made.append(args[1:]) or linear(*args))
    return made


@pytest.mark.parametrize("shape", [(64,), (0, 64), (1, 64), (2, 19, 64)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_it_is_the_dense_layer(shape, dtype):
    layer, twin = layer_and_twin()
    x = torch.randn(*shape[:-1], 128).to(dtype)[..., ::2]
    twin.bias.copy_(twin.bias.to(dtype))
    expected = twin(x.float()).to(dtype)
    for _ in range(2):  # at first, the bias may have another dtype
        assert_close(layer(x), expected)
        assert_close(layer(x.contiguous()), expected)
        layer.to(dtype)
    assert isinstance(layer.weight, Weight) and layer.weight.dtype == dtype


def test_bad_input_is_refused():
    layer, _ = layer_and_twin()
    for x in (torch.ones(3, 63), torch.ones(()), torch.ones(64).double(), torch.ones(64).int()):
        with pytest.raises(nibfold.Invalid, match=r"shape \[..., 64\]"):
            layer(x)
    layer.bias = nn.Parameter(torch.ones(3), requires_grad=False)
    with pytest.raises(nibfold.Invalid, match="bias has 3"):
        layer(torch.ones(64))
    with pytest.raises(nibfold.Invalid, match="bias has shape"):
        Linear(nibfold.quantize(torch.ones(16, 32)), torch.ones(3))
    with pytest.raises(nibfold.Invalid, match="call swap"):
        Linear(torch.ones(16, 32))


def test_a_weight_reads_as_the_dense_one_and_cannot_change():
    layer, twin = layer_and_twin()
    weight, x, ids = layer.weight, torch.randn(3, 64), torch.tensor([[47, 0]])
    for read in (
        lambda w: w[3:5] * 2,
        lambda w: w.T.contiguous().sum(0),
        lambda w: x @ w.T,
        lambda w: x[:, :48] @ w,
        lambda w: nn.functional.linear(x, w, twin.bias),
        lambda w: nn.functional.embedding(ids, w),
        lambda w: w.double(),
    ):
        assert_close(read(weight), read(twin.weight))
    with pytest.raises(nibfold.Invalid, match="row 48"):
        nn.functional.embedding(ids + 1, weight)
    for change in (weight.zero_, layer.reset_parameters, lambda: weight.data.__setitem__(0, 1)):
        with pytest.raises(nibfold.Unsupported, match="cannot be changed"):
            change()
    with pytest.raises(RuntimeError, match="cannot be changed"):
        layer.load_state_dict(twin.state_dict())


def test_copies_keep_the_weight_and_its_precision():
    layer, x = layer_and_twin(precision="int8")[0], torch.randn(3, 64)
    other, file = layer_and_twin(precision="int8")[0], io.BytesIO()
    other.load_state_dict(layer.state_dict())
    torch.save(layer, file)
    file.seek(0)
    for twin in (
        copy.deepcopy(layer),
        pickle.loads(pickle.dumps(layer)),
        other,
        torch.load(file, weights_only=False),
    ):
        assert isinstance(twin.weight, nn.Parameter) and torch.equal(twin(x), layer(x))
    expected = layer(x)
    layer.share_memory().state_dict()["weight"].share_memory_()
    assert torch.equal(layer(x), expected)
    with pytest.raises(RuntimeError, match="size mismatch"):
        layer.load_state_dict(layer_and_twin(n=32)[0].state_dict())


def test_a_state_dict_has_the_documented_format():
    t, layer, x = nibfold.quantize(torch.randn(48, 64)), layer_and_twin()[0], torch.randn(64)
    halves = b"".join(bytes(t.slice(0, first, 24).pack()) for first in (0, 24))
    layout = torch.tensor([0, 48, 64])
    state = {
        "weight": torch.tensor(list(halves)).byte(),
        "weight_layout": layout,
        "bias": torch.arange(48.0),
    }
    layer.load_state_dict(state)
    assert_close(dict(layer.state_dict()), state)
    assert_close(layer(x), torch.from_numpy(t.dequantize()) @ x + state["bias"])
    for damage in ({"weight": state["weight"][:-1]}, {"weight_layout": layout + 1}):
        with pytest.raises(nibfold.Invalid):
            layer.load_state_dict(state | damage)


@pytest.mark.parametrize("wanted", ["x", "weight", "bias"])
def test_no_gradient_is_cut_in_silence(wanted):
    layer, twin = layer_and_twin()
    x = torch.randn(3, 64)
    (x if wanted == "x" else getattr(layer, wanted)).requires_grad_()
    y = layer(x)
    assert_close(y, twin(x))
    with pytest.raises(nibfold.Unsupported, match="no backward pass"):
        y.sum().backward()


def test_the_compiler_takes_it_whole():
    layer, twin = layer_and_twin()
    compiled = torch.compile(nn.Sequential(nn.Tanh(), layer, nn.Tanh()), fullgraph=True)
    for x in (torch.randn(3, 64), torch.randn(5, 64), torch.randn(2, 64, requires_grad=True)):
        assert_close(y := compiled(x), twin(x.tanh()).tanh())
    with pytest.raises(nibfold.Unsupported, match="no backward pass"):
        y.sum().backward()


@pytest.mark.filterwarnings("ignore")
def test_tracers_see_the_product():
    from torch.fx.experimental.proxy_tensor import make_fx

    layer, twin = layer_and_twin()
    first, x = torch.randn(2, 3, 64)
    for traced in (
        getattr(torch.jit, "trace", lambda f, _: f)(lambda x: layer(x), first),
        make_fx(layer)(first),
        torch.export.export(layer, (first,)).module(),
        torch.vmap(layer),
    ):
        assert_close(traced(x), twin(x))


def test_it_uses_pytorchs_threads(calls):
    layer, x, before = layer_and_twin(2048, 1024)[0], torch.randn(8, 1024), torch.get_num_threads()
    try:
        results = []
        for threads in (1, 3):
            torch.set_num_threads(threads)
            torch.randn(1 << 20).exp()  # which starts PyTorch's own
            tasks = set(os.listdir("/proc/self/task")) if os.path.exists("/proc") else None
            results.append(layer(x))
            assert calls[-1][1] == threads
            assert tasks is None or set(os.listdir("/proc/self/task")) <= tasks
        assert torch.equal(*results)
    finally:
        torch.set_num_threads(before)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj = (nn.Linear(64, n) for n in (64, 16, 32))

    def forward(self, x, memory):
        return torch.cat([self.q_proj(x), self.k_proj(memory), self.v_proj(memory)], -1)


def test_q_k_and_v_share_a_call_while_that_pays(calls):
    twin = Attention().requires_grad_(False)
    model, (x, memory) = swap(copy.deepcopy(twin)), torch.randn(2, 3, 64)
    for _ in range(20):
        assert_close(model(x, x), twin(x, x))
    assert [len(call[0]) for call in calls] == [3] * 20
    for _ in range(20):
        assert_close(model(x, memory), twin(x, memory))
    assert [len(call[0]) for call in calls[-3:]] == [1, 1, 1]


@torch.inference_mode()
def test_a_shared_result_is_not_taken_after_any_change():
    model, x = swap(Attention()), torch.randn(3, 64)
    for change in (
        lambda: x.numpy()[2].fill(1),
        lambda: model.k_proj.bias.add_(1),
        lambda: model.k_proj.load_state_dict(
            swap(nn.Linear(64, 16)).state_dict() | {"bias": model.k_proj.bias}
        ),
        lambda: setattr(model.k_proj.weight, "precision", "int8"),
        lambda: x.unsqueeze_(0),
    ):
        model.q_proj(x)
        change()
        assert torch.equal(model.k_proj(x), model.k_proj.weight.times(x, model.k_proj.bias))


def test_threads_may_share_a_model():
    twin = Attention().requires_grad_(False)
    model, xs = swap(copy.deepcopy(twin)), torch.randn(200, 1, 64)
    with ThreadPoolExecutor(4) as pool:
        assert_close(torch.stack(list(pool.map(model, xs, xs))), twin(xs, xs))


def test_a_dropped_model_is_freed_at_once():
    model, x = swap(Attention()), torch.randn(1, 64)
    model(x, x)
    piece = weakref.ref(model.k_proj.weight.pieces[0])
    del model
    assert piece() is None


def test_swap_keeps_hooks_ties_and_what_it_is_told_to():
    model = nn.Sequential(
        nn.Embedding(40, 32), nn.Linear(32, 32), nn.Linear(32, 32), nn.Linear(32, 40)
    )
    model[3].weight = model[0].weight
    model[1].register_forward_hook(lambda module, x, y: y + 1)
    ids = torch.arange(40)
    expected = model(ids).detach()
    assert swap(model, bits=4, keep="2") is model
    assert [type(module) for module in model] == [nn.Embedding, Linear, nn.Linear, Linear]
    assert model[3].weight is model[0].weight
    assert model[1].weight.packed.numel() < 32 * 32 < model[0].weight.packed.numel()
    rounded = model(ids)
    assert 1e-3 < (rounded - expected).norm() / expected.norm() < 0.1
    assert not torch.equal(swap(model, precision="int8", keep="2")(ids), rounded)


def test_a_failed_swap_names_the_layer_and_changes_nothing():
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 16))
    model[1].weight.data[0, 0] = torch.nan
    with pytest.raises(nibfold.Invalid, match="1.weight"):
        swap(model, bits=4)
    with pytest.raises(nibfold.Invalid, match="matches no module"):
        swap(model, keep=["head"])
    with pytest.raises(nibfold.Unsupported, match="0.weight.*float64"):
        swap(model.double())
    assert all(type(layer) is nn.Linear for layer in model)


@torch.no_grad()
def test_pytorchs_own_transformer_runs_its_layers(calls):
    twin = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 2, 64, batch_first=True), 2).eval()
    x, padding = torch.randn(2, 5, 32), torch.arange(5) >= torch.tensor([[5], [3]])
    found, expected = (
        m(x, src_key_padding_mask=padding) for m in (swap(copy.deepcopy(twin)), twin)
    )
    assert_close(found[~padding], expected[~padding])
    assert len(calls) == 4
