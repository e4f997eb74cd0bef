import nibfold.transformers
import pytest
import torch
import transformers
from checkpoints import assert_same_model, dense, inputs, logits
from nibfold import _native
from nibfold.torch import swap


@pytest.fixture
def calls(monkeypatch):
    made, attention = [], _native.attention
    monkeypatch.setattr(_native, "attention", lambda *args: made.append(args) or attention(*args))
    return made


@pytest.mark.parametrize("name", ["llama", "mixtral", "bert", "gpt2", "gpt_oss", "t5"])
def test_any_model_may_ask_for_it(name, tmp_path, calls):
    reference = dense(name)
    reference.save_pretrained(tmp_path)
    assert_same_model(
        type(reference).from_pretrained(tmp_path, attn_implementation="nibfold"), reference
    )
    assert bool(calls) == (name != "t5")  # which adds a bias for positions


@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt_oss"])
def test_it_is_the_default_unless_another_is_chosen(name, tmp_path, calls):
    dense(name).save_pretrained(tmp_path)
    logits(nibfold.from_pretrained(tmp_path, attn_implementation="eager"))
    assert not calls
    logits(nibfold.from_pretrained(tmp_path))
    assert len(calls) == 2


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(
    "options", [{"cache_implementation": "static"}, {"num_beams": 3}, {"prefill_chunk_size": 4}]
)
def test_other_ways_to_generate(options, padded, calls):
    reference = dense("qwen3")
    options |= dict(max_new_tokens=5, output_logits=True, return_dict_in_generate=True)
    found, expected = (
        m.generate(**inputs(padded), **options) for m in (swap(dense("qwen3")), reference)
    )
    torch.testing.assert_close(found.logits, expected.logits, atol=1e-4, rtol=0)
    assert calls


@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt_oss"])
def test_gradients_are_left_to_pytorch(name):
    model, reference = dense(name), dense(name)
    model.set_attn_implementation("nibfold")
    for m in (model, reference):
        m(**inputs()).logits.sum().backward()
    found, expected = (m.model.layers[0].self_attn.k_proj.weight.grad for m in (model, reference))
    torch.testing.assert_close(found, expected)


@torch.no_grad()
def test_masks_and_strides_of_any_kind():
    torch.manual_seed(0)
    ours, theirs = (transformers.AttentionInterface()[name] for name in ("nibfold", "sdpa"))
    q, k, v = torch.randn(3, 2, 4, 6, 16)
    seen = torch.rand(2, 1, 6, 6) > 0.5
    seen[..., 0] = True
    for mask in (
        None,
        seen,
        seen[:1].expand(2, 4, 6, 6),
        seen[0, 0],
        seen[:, :, :1],
        seen.mT | seen,
        torch.randn(1, 4, 6, 6),
    ):
        for keys in (k, k[:1].expand_as(k), k.mT.contiguous().mT):
            found, expected = (f(torch.nn.Module(), q, keys, v, mask)[0] for f in (ours, theirs))
            torch.testing.assert_close(found, expected)


def test_what_eager_attention_gave_is_still_there(tmp_path):
    reference = dense("gpt_oss").requires_grad_(False)
    reference.save_pretrained(tmp_path)
    with torch.no_grad():
        models = (nibfold.from_pretrained(tmp_path), reference)
        found, expected = (m(**inputs(), output_attentions=True).attentions for m in models)
    assert len(found) == 2
    torch.testing.assert_close(found, expected)
    reference.set_attn_implementation("nibfold")
    reference.model.layers[0].self_attn.sinks.requires_grad_()
    assert reference(**inputs()).logits.requires_grad


def test_a_class_of_the_users_keeps_its_attention():
    own = type("Own", (transformers.LlamaForCausalLM,), {"__module__": "builtins"})
    assert swap(own(dense("llama").config)).config._attn_implementation == "sdpa"
