"""The plug-in against ONNX Runtime's own GroupQueryAttention."""

import numpy as np
import onnxruntime as ort
import pytest
from onnx import helper
from sessions import RELEASE, error, graph_of, outcome, start, taken

INPUTS = "q k v past_k past_v last total cos sin positions bias sinks".split()
OUTPUTS = ["y", "present_k", "present_v"]
HEADS, KV_HEADS, LENGTH = 6, 2, 32


class Step:
    """`keys` counts each sequence's, with the new ones, and `room` those that the past can hold."""

    def __init__(self, tokens, keys, room, packed=False, angles=0, extra=(), **attributes):
        rng, batch, total = np.random.default_rng(3), len(keys), max(keys)

        def floats(*shape):
            return rng.normal(size=shape).astype(np.float32)

        widths = {"q": HEADS * LENGTH, "k": KV_HEADS * LENGTH, "v": KV_HEADS * LENGTH}
        widths = {"q": sum(widths.values())} if packed else widths
        self.feed = {name: floats(batch, tokens, width) for name, width in widths.items()}
        self.feed |= {"last": np.int32(keys) - 1, "total": np.array(total, np.int32)}
        if room is not None:
            self.feed |= {name: floats(batch, KV_HEADS, room, LENGTH) for name in INPUTS[3:5]}
        if angles:
            turns = floats(total + 9, angles)
            self.feed |= {"cos": np.cos(turns), "sin": np.sin(turns)}
        extras = {
            "positions": rng.integers(0, 9, (batch, tokens)),
            "sinks": floats(HEADS),
            "bias": floats(batch, HEADS, tokens, total),
            "bias for all": floats(1, 1, tokens, total),
        }
        self.feed |= {name.split()[0]: extras[name] for name in extra}
        self.attributes = {"num_heads": HEADS, "kv_num_heads": KV_HEADS, **attributes}
        self.attributes["do_rotary"] = int(angles > 0)
        self.keys = keys

    def graph(self, outputs=OUTPUTS):
        names = [name if name in self.feed else "" for name in INPUTS]
        node = helper.make_node(
            "GroupQueryAttention", names, outputs, "a", domain="com.microsoft", **self.attributes
        )
        return graph_of([node], self.feed, outputs, dtype=self.feed["q"].dtype)

    def check(self):
        ours, builtin = (start(self.graph(), plugin=plugin) for plugin in (True, False))
        assert taken(ours) == ["GroupQueryAttention"]
        self.compare(ours.run(None, self.feed), builtin.run(None, self.feed))

    def compare(self, actual, expected):
        """What a padding token gives is not specified."""
        for i, keys in enumerate(self.keys):
            assert error(actual[0][i, :keys], expected[0][i, :keys]) < 2e-6
        for cache, wanted in zip(actual[1:], expected[1:], strict=True):
            assert error(cache, wanted) < 2e-7


STEPS = {
    "a first prompt": (37, [37], 0),
    "a first prompt with no past": (5, [5], None),
    "a first prompt with room": (5, [5], 20),
    "padded prompts": (21, [21, 4, 1], 0),
    "a first token": (1, [1], 0),
    "a token": (1, [70], 69),
    "tokens of several lengths": (1, [30, 3, 17], 29),
    "a token with room": (1, [9, 12], 40),
    "a later prompt": (19, [300], 281),
    "a later prompt with room": (3, [20], 64),
}
FORMS = {
    "plain": {},
    "packed": {"packed": True, "scale": 0.3},
    "rotary": {"angles": 16, "packed": True},
    "partly rotary and interleaved": {"angles": 8, "rotary_interleaved": 1},
    "positions": {"angles": 16, "extra": ["positions"]},
    "a window": {"local_window_size": 4},
    "a soft cap": {"softcap": 1.5},
    "smooth": {"smooth_softmax": 1},
    "sinks": {"extra": ["sinks"], "smooth_softmax": 1, "local_window_size": 7},
    "a bias": {"extra": ["bias"]},
    "a bias for all": {"extra": ["bias for all"]},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("step", STEPS)
def test_every_step_and_form(step, form):
    Step(*STEPS[step], **FORMS[form]).check()


@pytest.mark.skipif(RELEASE < 32, reason="the runtime must have it too")
@pytest.mark.parametrize("tokens, keys", [(1, 9), (4, 9), (9, 9)])
def test_a_cache_that_another_node_has_filled(tokens, keys):
    step = Step(tokens, [keys], keys, angles=16)
    step.feed |= {name: step.feed[name][:, :0] for name in "kv"}
    step.check()


def test_a_conversation_in_one_buffer():
    results = []
    for plugin in (True, False):
        session = start(Step(1, [1], 400, True, 16).graph(), plugin=plugin)
        cache = [np.zeros((1, KV_HEADS, 400, LENGTH), np.float32) for _ in "kv"]
        outputs = []
        for tokens, keys in [(200, 200), (1, 201), (1, 202), (150, 352), (1, 353), (1, 90)]:
            step, binding = Step(tokens, [keys], None, True, 16), session.io_binding()
            for name, value in step.feed.items():
                binding.bind_cpu_input(name, value)
            binding.bind_output("y")
            buffers = map(ort.OrtValue.ortvalue_from_numpy, cache)
            for name, buffer in zip("kv", buffers, strict=True):
                binding.bind_ortvalue_input(f"past_{name}", buffer)
                binding.bind_ortvalue_output(f"present_{name}", buffer)
            session.run_with_iobinding(binding)
            outputs.append(binding.copy_outputs_to_cpu()[0])
        results.append([np.concatenate(outputs, 1), *cache])
    step.keys = [354]
    step.compare(*results)


def in_f16(step):
    step.feed = {k: v.astype("e") if v.dtype == "f" else v for k, v in step.feed.items()}


@pytest.mark.parametrize(
    "change",
    [
        in_f16,
        lambda s: s.attributes.update(softcap=2.0),
        lambda s: s.attributes.update(local_window_size=0),
        lambda s: s.attributes.update(kv_num_heads=4),
        lambda s: s.attributes.update(causal=0),
        lambda s: s.attributes.update(qk_output=1),
        lambda s: s.attributes.update(k_quant_type="PER_TENSOR"),
    ],
)
def test_other_nodes_are_left_to_the_runtime(change):
    step = Step(5, [30], 25, extra=["bias"])
    change(step)
    assert outcome(step.graph(), step.feed) == outcome(step.graph(), step.feed, plugin=False)


@pytest.mark.parametrize(
    "name, change, words",
    [
        ("q", lambda q: q[..., 1:], "query is not"),
        ("k", lambda k: k[:, 1:], r"key does not have the shape \[1, 5, 64\]"),
        ("past_v", lambda v: v[:, :, 1:], r"past_value does not have the shape \[1, 2, 25, 32\]"),
        ("last", lambda n: n + 1, r"seqlens_k\[0\] = 30 does not fit"),
        ("last", lambda n: n - 27, r"seqlens_k\[0\] = 2 does not fit"),
        ("last", lambda n: n[:0], "seqlens_k needs"),
        ("total", lambda n: np.array(-1, "i"), "a total of -1"),
        ("sin", lambda s: s[1:], "cos_cache and sin_cache"),
        ("positions", lambda p: p + 39, "is not among cos_cache's 39"),
        ("positions", lambda p: p - 9, "position -. is not among"),
        ("positions", lambda p: p[:, 1:], "too few values"),
        ("bias", lambda b: b[..., 1:], "attention_bias is not"),
        ("sinks", lambda s: s[1:], r"head_sink does not have the shape \[6\]"),
    ],
)
def test_bad_inputs_are_named(name, change, words):
    step = Step(5, [30], 25, angles=16, extra=["bias", "positions", "sinks"])
    session = start(step.graph())
    with pytest.raises(Exception, match=f'GroupQueryAttention node "a": .*{words}'):
        session.run(None, step.feed | {name: change(step.feed[name]).copy()})
