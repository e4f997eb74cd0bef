"""The plug-in against ONNX Runtime's own QMoE."""

import numpy as np
import pytest
from onnx import helper
from sessions import RELEASE, error, graph_of, outcome, pack, start, taken

INPUTS = "x logits w1 s1 b1 w2 s2 b2 w3 s3 b3 z1 z2 z3 shares".split()
EXPERTS, HIDDEN, INNER = 7, 64, 96


class Mixture:
    def __init__(self, tokens=(2, 5), bits=4, block=32, zeros=False, bias=False, **attributes):
        rng = np.random.default_rng(4)
        self.feed = {
            "x": rng.normal(size=(*tokens, HIDDEN)).astype("f"),
            "logits": rng.normal(size=(np.prod(tokens), EXPERTS)).astype("f"),
        }
        self.constants, self.layers = {}, []
        for i, (n, k) in enumerate([(2 * INNER, HIDDEN), (HIDDEN, INNER)], 1):
            grid = EXPERTS, n, k // (block or k)
            codes, offsets = (rng.integers(0, 1 << bits, s) for s in ((EXPERTS, n, k), grid))
            scales = (rng.uniform(-1, 1, grid) / (1 << bits)).astype("f")
            terms = rng.normal(size=(EXPERTS, n)).astype("f")
            self.constants[f"w{i}"] = pack(codes, bits)
            self.constants[f"s{i}"] = scales if block else scales[..., 0]
            self.constants |= {f"z{i}": pack(offsets, bits)} if zeros else {}
            self.constants |= {f"b{i}": terms} if bias else {}
            centred = codes - (offsets.repeat(block or k, -1) if zeros else 1 << bits - 1)
            self.layers.append((centred * scales.repeat(block or k, -1), terms * bias))
        self.attributes = {
            "k": 3,
            "expert_weight_bits": bits,
            "block_size": block or None,
            "activation_type": "swiglu",
            "swiglu_fusion": 1,
            "normalize_routing_weights": 1,
            **attributes,
        }

    def graph(self):
        names = [name if name in self.feed | self.constants else "" for name in INPUTS]
        while not names[-1]:
            names.pop()
        node = helper.make_node(
            "QMoE", names, ["y"], "m", domain="com.microsoft", **self.attributes
        )
        return graph_of([node], self.feed, ["y"], self.constants)

    def run(self, plugin=True, **how):
        session = start(self.graph(), plugin=plugin, **how)
        assert taken(session) == ["QMoE"] * plugin
        return session.run(None, self.feed)[0]

    def exact(self):
        (up, up_bias), (down, down_bias), get = *self.layers, self.attributes.get
        x, logits = self.feed["x"].reshape(-1, HIDDEN), self.feed["logits"].astype(float)
        shares = np.exp(logits) * (logits >= np.sort(logits)[:, [-get("k")]])
        inner, limit = x @ up.swapaxes(1, 2) + up_bias[:, None], get("swiglu_limit", np.inf)
        gate, linear = inner[..., ::2].clip(None, limit), inner[..., 1::2].clip(-limit, limit)
        gated = gate / (1 + np.exp(-get("activation_alpha", 1) * gate))
        y = gated * (linear + get("activation_beta", 0)) @ down.swapaxes(1, 2) + down_bias[:, None]
        mixed = np.einsum("te,eth->th", shares / shares.sum(1, keepdims=True), y)
        return mixed.reshape(self.feed["x"].shape)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    "form",
    [
        {},
        {"block": 0},
        {"block": 16, "zeros": True},
        {"tokens": (1,), "k": EXPERTS},
        {"tokens": (3000,)},
        {"k": 1, "bias": True},
        {"bias": True, "activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 2.0},
        *[{"accuracy_level": 4}, {"accuracy_level": 4, "block": 0}] * (RELEASE >= 32),
    ],
)
def test_every_form_in_the_runtimes_precision(form, bits):
    mixture = Mixture(bits=bits, **form)
    exact = mixture.exact()
    assert error(mixture.run(precision="f32"), exact) < 2e-6
    ours, builtin = (error(mixture.run(plugin), exact) for plugin in (True, False))
    assert ours < max(2e-6, 2 * builtin) and builtin < 3e-2


def test_ties_fall_as_in_the_runtime():
    mixture = Mixture(tokens=(40,))
    mixture.feed["logits"] = mixture.feed["logits"].round()
    assert error(mixture.run(), mixture.run(plugin=False)) < 1e-5


def test_a_token_that_is_not_a_number_spoils_no_other():
    mixture = Mixture(tokens=(4,))
    exact = mixture.exact()
    mixture.feed["logits"][2] = np.nan
    y = mixture.run(settings={"session.disable_prepacking": "1"})
    assert np.isnan(y[2]).all() and error(np.delete(y, 2, 0), np.delete(exact, 2, 0)) < 2e-6


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.attributes.update(activation_type="relu"),
        lambda m: m.attributes.update(swiglu_fusion=2),
        lambda m: m.attributes.update(normalize_routing_weights=0),
        *[lambda m: m.attributes.update(k=EXPERTS + 1)] * (RELEASE >= 32),  # 1.26 aborts
        lambda m: m.attributes.update(fc2_expert_weight_bits=8),
        lambda m: m.feed.update(shares=m.feed["logits"] ** 2),
        lambda m: m.feed.update(w2=m.constants.pop("w2")),
        lambda m: m.constants.update(s1=m.constants["s1"].swapaxes(1, 2).copy()),
    ],
)
def test_other_nodes_are_left_to_the_runtime(change):
    mixture = Mixture()
    change(mixture)
    graph, feed = mixture.graph(), mixture.feed
    ours = outcome(graph, feed, precision="int8", threads=1)
    assert ours == outcome(graph, feed, plugin=False, threads=1)


def test_empty_and_wrong_inputs():
    mixture = Mixture(tokens=(0,))
    assert mixture.run().shape == (0, HIDDEN)
    mixture.feed["x"] = np.zeros((2, HIDDEN), "f")
    with pytest.raises(Exception, match=r'"m": router_probs does not have the shape \[2, 7\]'):
        mixture.run()
