#!/usr/bin/env bash
# What `pack` quantizes, carries along and says. Usage: cli_pack.sh PROGRAMS
set -euo pipefail
tests=$(cd "$(dirname "$0")/.." && pwd)
source "$tests/support/expect.sh"
llama=$tests/golden/whole/llama

# The packed file alone is the whole model, and every CPU writes the same one.
expect 0 'attached: .*config.json, generation_config.json, tokenizer.json' nibfold pack "$llama" -o packed
expect 0 '^2220713095 31414$' cksum <packed
expect 0 'llama: 1 layers of width 32, epsilon 1e-06' run read_model packed he
expect 0 '272 tokens and 15 merges; "he" is token 2[0-9][0-9]' run read_model packed he
expect 0 'logit for itself is 0\.01' run read_model packed he
expect 0 '"rms_norm_eps": (1e-0?6|9\.9999999999999995e-0?7)' nibfold inspect --json packed
expect 0 '"__float__": "Infinity"' nibfold inspect --json packed
expect 0 '256 bytes in 1: layers that the quantized model left in floats' nibfold pack "$tests/golden/whole/split" -o gguf
for earlier in gguf "$tests/data/whole-gguf.safetensors"; do # the second has a lattice's raw blocks
    expect 0 'kept exactly' nibfold pack "$earlier" -o again
    cmp gguf again
done
expect 0 '^ +"fold",$' nibfold inspect --json gguf

# Damage is named, and is not packed again under new checksums.
expect 0 'all 11 tensors match' nibfold verify packed
expect 3 'has no checksums' nibfold verify "$tests/data/version-1.safetensors"
printf x | dd of=packed bs=1 seek=8000 conv=notrunc 2>/dev/null
expect 1 'wrong for 1 tensor: model.embed_tokens.weight' nibfold verify packed
expect 1 'wrong for 1 tensor' nibfold pack packed -o again
expect 0 '^11 tensors' nibfold inspect packed

# format_of NAME FLAG... is the format that a tensor of the Llama gets.
format_of() {
    nibfold pack "$llama" -o packed "${@:2}" >/dev/null 2>&1
    nibfold inspect packed | grep "$1"
}

# A layer has 8 bits unless a flag gives it another width, and only its name reaches the output layer.
expect 0 '^  8 tensors quantized to 8 bits' nibfold pack "$llama" -o packed
for flag in --offsets=added --block=16 '--set=*.down_proj.*=3'; do
    expect 0 nibfold-i8 format_of up_proj "$flag"
done
expect 0 'nibfold-i8 +16 ' format_of embed_tokens
expect 0 'nibfold-i8 +32 ' format_of embed_tokens --block 32
expect 0 'nibfold-i8 +32 ' format_of embed_tokens --bits 4
expect 0 'nibfold-i4 +32 ' format_of up_proj --bits 4
expect 0 nibfold-i4 format_of embed_tokens --set '*=4'
expect 0 nibfold-i6 format_of up_proj --set '*.mlp.*=6' --set '*.down_proj.*=keep'
expect 0 F16 format_of down_proj --set '*.mlp.*=6' --set '*.down_proj.*=keep'
expect 0 F16 format_of model.norm --set '*=2'
expect 0 '17408 bytes in 1: kept by --set' nibfold pack "$llama" -o packed --set '*embed*=keep'
expect 0 '"role": "tied embedding"' nibfold inspect --json packed
expect 2 "'up_proj' matches no tensor's whole name" nibfold pack "$llama" -o packed --set up_proj=6
expect 2 'only tensors that stay as they are.*norms' nibfold pack "$llama" -o packed --set '*norm*=6'
expect 2 "'1' is not one of keep, 2" nibfold pack "$llama" -o packed --set '*=1'
expect 2 'is not PATTERN=BITS' nibfold pack "$llama" -o packed --set '*'

# Only known layers are quantized, and stacks of experts come back in their own shape.
write_model moe a.experts.gate_up_proj:2,32,32 a.experts.down_proj:2,16,32 a.gate.weight:2,32 a.novel:4,32
expect 0 '2 other tensors copied: 384 bytes stay dense' nibfold pack moe -o packed
expect 0 '128 bytes in 1: routers, such as a.gate.weight' nibfold pack moe -o packed
expect 0 'gate_up_proj +\[2, 32, 32\] +nibfold-i8 +32 .*\[K,N\]' nibfold inspect packed
expect 0 '3 tensors quantized' nibfold pack moe -o packed --linear '*' --orientation kn
expect 0 'a.novel +\[4, 32\] +nibfold-i8 .*\[K,N\]' nibfold inspect packed
# With a scale for each weight, only a value in the wrong place can be off by 1%.
write_model moe a.experts.gate_up_proj:2,8,8 a.experts.down_proj:2,4,8
expect 0 '2 tensors folded from' nibfold pack moe -o packed --bits 8 --block 1
nibfold dequantize moe -o direct >/dev/null 2>&1
nibfold dequantize packed -o through >/dev/null 2>&1
floats_of() { tail -c 768 "$1" | od -An -v -f | xargs -n 1; }
paste <(floats_of direct) <(floats_of through) |
    awk '$2 < 0.99 * $1 || $2 > 1.01 * $1 { exit 1 } END { exit NR != 192 }'

# A weight that nibfold cannot read goes along with all its parts, and with what names its method.
cp -R "$tests/golden/writers/gptqmodel_4" other
chmod -R u+w other
echo '{"quantization_config": {"quant_method": "novel"}}' >other/config.json
expect 3 'fc.weight: nibfold does not read quant_method novel; it is copied' nibfold pack other -o packed
expect 0 'fc.weight: nibfold does not read quant_method novel' nibfold inspect packed
expect 3 'novel' nibfold pack packed -o again
cmp packed again
write_model posing a.W_q:4,8 a.scale:4,1
mv posing other/model.safetensors
expect 3 'a.W_q: nibfold does not read quant_method novel; it is copied' nibfold dequantize other -o out
expect 0 'a.W_q +\[4, 8\] +F16' nibfold inspect out
write_model posing a.qweight:4,8 a.scales:4,1 norm:4
mv posing other/model.safetensors
expect 3 '1 tensors in f32, and 1 of other types copied' nibfold dequantize other -o out
expect 0 1 env LC_ALL=C grep -acF '"a.scales":{"dtype":"F16"' out

for command in pack dequantize; do
    expect 0 'warning: .* tensor fc.weight has a scale' nibfold $command "$tests/golden/models/mlx_mxfp8" -o out
    if nibfold $command "$tests/golden/models/mlx_1" -o out 2>&1 | grep warning; then exit 1; fi
done
