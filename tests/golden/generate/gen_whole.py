"""Whole models, with what lies beside their weights: a sharded Llama, and a GGUF file in two parts.

Needs numpy, torch, transformers, tokenizers and gguf.
"""

import shutil

import gguf
import numpy as np
import torch
from common import setup
from tokenizers import ByteLevelBPETokenizer
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

args, rng = setup(__doc__)
folder = args.out / "whole"
shutil.rmtree(folder, ignore_errors=True)

bpe = ByteLevelBPETokenizer()
bpe.train_from_iterator(
    ["fold the weights, then pack the weights"] * 2, 272, special_tokens=["<s>"]
)
PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer).save_pretrained(folder / "llama")
torch.manual_seed(args.seed)
config = LlamaConfig(
    vocab_size=272,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=1,
    num_attention_heads=2,
    tie_word_embeddings=True,
    limit=[0.0, float("inf")],
)
LlamaForCausalLM(config).half().save_pretrained(folder / "llama", max_shard_size="20KB")

(folder / "split").mkdir()
writer = gguf.GGUFWriter(folder / "split" / "model.gguf", "llama", split_max_tensors=2)
for kind, value in dict(
    uint8=255,
    int8=-128,
    uint16=65535,
    int16=-32768,
    uint32=2**32 - 1,
    int32=-(2**31),
    uint64=2**64 - 1,
    int64=-(2**63),
    float32=1e-5,
    float64=-np.inf,
    bool=True,
    string="naïve\0text",
).items():
    getattr(writer, f"add_{kind}")(f"test.{kind}", value)
writer.add_array("test.nested", [[1, 2], [3]])
writer.add_embedding_length(32)
writer.add_token_list([b"<s>", b"fold", b"\xff"])
writer.add_token_scores([0.0, -1.5, -2.0])
Q = gguf.GGMLQuantizationType
embedding = rng.normal(0, 0.05, (3, 32)).astype(np.float32)
writer.add_tensor("token_embd.weight", gguf.quantize(embedding, Q.Q8_0), raw_dtype=Q.Q8_0)
writer.add_tensor("output_norm.weight", np.ones(32, np.float32))
lattice = rng.integers(0, 256, gguf.quant_shape_to_byte_shape((2, 256), Q.IQ2_XS), np.uint8)
writer.add_tensor("blk.0.ffn_down.weight", lattice, raw_dtype=Q.IQ2_XS)
writer.add_tensor("blk.0.ffn_up.weight", rng.normal(0, 0.05, (4, 32)).astype(np.float16))
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
for path in folder.glob("*/*"):
    path.chmod(0o644)
