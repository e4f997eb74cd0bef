#!/usr/bin/env bash
# The nibfold tool as a user runs it. Usage: cli.sh PROGRAMS
set -euo pipefail
golden=$(cd "$(dirname "$0")/../golden" && pwd)
source "$(dirname "$0")/../support/expect.sh"

expect 0 'usage: nibfold inspect' nibfold --help
expect 0 '^nibfold [0-9]+\.' nibfold --version
expect 2 'usage' nibfold
expect 2 "'squash' is not a command" nibfold squash m
expect 2 'pack needs -o' nibfold pack m
expect 2 "'9' is not one of 2, 3, 4, 5, 6, 7, 8" nibfold pack m -o out --bits 9
expect 2 'inspect does not take --bits' nibfold inspect m --bits 4
expect 1 'absent: No such file' nibfold inspect absent

expect 0 'q4_k.quantized +\[8, 256\] +Q4_K +32 +4.50 +\[N,K\] +q4-int8-' nibfold inspect "$golden/weights.gguf"
expect 0 '"bits_per_weight": 6.5625' nibfold inspect --json "$golden/weights.gguf"

# Packing a quantized file changes no value and no shape.
expect 0 '2 tensors were quantized already' nibfold pack "$golden/mxfp4.gguf" -o packed
expect 0 'in f32' nibfold dequantize "$golden/mxfp4.gguf" -o direct
expect 0 'in f32' nibfold dequantize packed -o through
cmp direct through
expect 0 'warning: --bits applied to no layer' nibfold pack packed -o again --bits 2
cmp packed again
expect 2 'is the model itself' nibfold pack packed -o packed
[[ ! -f $programs/nibfold-bench ]] ||
    expect 0 'own/int8 .* table4-int8-' run nibfold-bench --model packed --benchmark_min_time=0.001

# So it is for every type, and `inspect` names the kernels that the packed weights have.
kernels() { nibfold inspect --json "$@" 2>/dev/null | grep '"kernel": "'; }
expect 0 '45 tensors were quantized already' nibfold pack "$golden/types.gguf" -o packed
expect 0 '45 tensors in f32' nibfold dequantize "$golden/types.gguf" -o direct
expect 0 '45 tensors in f32' nibfold dequantize packed -o through
cmp direct through
[[ $(kernels "$golden/types.gguf") == "$(kernels packed)" ]]
expect 0 '14 tensors in f32' nibfold dequantize "$golden/lattices.gguf" -o direct
expect 0 '14 tensors were quantized already' nibfold pack "$golden/lattices.gguf" -o packed
expect 0 '14 tensors were quantized already' nibfold pack packed -o expanded --expand
[[ $(kernels packed | grep -c in-place) == 14 && $(kernels expanded | grep -c '"table') == 14 ]]
for file in packed expanded; do
    expect 0 '14 tensors in f32' nibfold dequantize $file -o through
    cmp direct through
done
for model in "$golden"/models/{gpt_oss,fp8_experts,bnb_nf4,bnb_nf4_odd,ct_3,ct_nvfp4}; do
    expect 0 'kept exactly' nibfold pack "$model" -o packed --orientation nk
    expect 0 '1 tensors in f32' nibfold dequantize "$model" -o direct
    expect 0 '1 tensors in f32' nibfold dequantize packed -o through
    cmp direct through
    [[ $(kernels "$model" --orientation nk) == "$(kernels packed)" ]]
done
expect 0 'down_proj +\[2, 64, 5\] +gpt-oss-mxfp4 +32 +4.25 +\[K,N\] +e2m1-' nibfold inspect "$golden/models/gpt_oss"

# What a release stored still has its source's values.
for source in {types,lattices}.gguf models/{bnb_nf4_nested,ct_nvfp4,fp8_experts,gpt_oss} writers/gptqmodel_3; do
    name=${source##*/}
    stored=$golden/../data/version-2-${name%.gguf}.safetensors
    expect 0 'tensors? match' nibfold verify "$stored"
    expect 0 'in f32' nibfold dequantize "$golden/$source" -o direct
    expect 0 'in f32' nibfold dequantize "$stored" -o through
    cmp direct through
done

# Experts that could lie either way are copied, with no value changed.
expect 0 'could lie either way .* experts.up_proj' nibfold pack "$golden/models/fp8_experts" -o packed
expect 0 'experts.up_proj could lie either way' nibfold inspect packed
expect 0 '1 tensors in f32' nibfold dequantize "$golden/models/fp8_experts" -o direct
expect 0 '1 tensors in f32' nibfold dequantize packed -o through
cmp direct through

# Without its configuration, an FP8 weight is named, and it and its scales are copied.
cp "$golden/models/fp8_experts/model.safetensors" alone
expect 3 'experts.up_proj: config.json gives no one block size .* copied as it is' nibfold pack alone -o packed
expect 0 'up_proj_scale_inv +\[3, 2, 2\] +F32' nibfold inspect packed

# A mirrored layer comes back in its own shape, and its name prints as text.
write_model dense '\u001b.kernel:64,32'
expect 0 'quantized to 8 bits: relative L2 error 0\.00[0-9]+, at worst .* in \\x1b' nibfold pack dense -o packed --bits 8 --block 16
expect 0 '^\\x1b.kernel +\[64, 32\] +nibfold-i8 +16 .*\[K,N\]' nibfold inspect packed
expect 0 'in f32' nibfold dequantize packed -o restored
expect 0 '\[64, 32\] +F32' nibfold inspect restored
for bits in 2 3 4 5 6 7; do
    expect 0 "quantized to $bits bits" nibfold pack dense -o packed --bits $bits
    expect 0 "nibfold-i$bits +32 .* q$bits-int8-" nibfold inspect packed
done

expect 0 'quantized to 8 bits' nibfold pack dense -o packed --offsets added

write_model reversed '\u202eabc:4'
expect 0 '^\\u202eabc ' nibfold inspect reversed
expect 0 'such as \\u202eabc' nibfold pack reversed -o packed
for command in pack dequantize; do
    expect 0 '^\\u202eout: ' nibfold $command reversed -o $'\xe2\x80\xaeout'
done
expect 2 '\\u202e.gguf: nibfold writes' nibfold pack reversed -o $'\xe2\x80\xae.gguf'

# Names need not be ASCII.
cp dense βモ🙂
expect 0 'βモ🙂.packed: ' nibfold pack βモ🙂 -o βモ🙂.packed
[[ -f βモ🙂.packed ]]

# A failure leaves the old output, and nothing else.
cp packed before
head -c 9000 "$golden/weights.gguf" >short.gguf
expect 1 'short.gguf: tensor q6_k.quantized: .* truncated' nibfold pack short.gguf -o packed
cmp packed before
[[ $(echo packed*) == packed ]]

# An unknown type is named, and the other tensors go through.
cp "$golden/q5_k.gguf" mixed.gguf
chmod u+w mixed.gguf
at=$(LC_ALL=C grep -abo 'q5_k.matrix' mixed.gguf | LC_ALL=C cut -d: -f1)
printf '\x7f' | dd of=mixed.gguf bs=1 seek=$((at + 31)) conv=notrunc 2>/dev/null
expect 3 'tensor q5_k.matrix: nibfold does not know GGUF type 127' nibfold pack mixed.gguf -o rest
expect 0 'q5_k.experts +\[2, 3, 256\]' nibfold inspect rest

# One layer never costs the rest, whether its fault shows in the headers or only as it is read.
mkdir faulty
cp "$golden/writers/gptqmodel_4/model.safetensors" faulty/model-00001-of-00002.safetensors
write_model faulty/model-00002-of-00002.safetensors norm.weight:8
configure() { echo "{\"quantization_config\": {\"quant_method\": \"gptq\", $1}}" >faulty/config.json; }
check_fault() {
    configure "$1"
    expect 3 "tensor fc.weight: .*$2.*; it is copied" nibfold pack faulty -o packed
    for model in faulty packed; do
        expect 3 "tensor fc.weight: .*$2" nibfold dequantize $model -o out
        grep -qa '"norm.weight":{"dtype":"F32".*"fc.qweight":{"dtype":"I32"' out
    done
}
check_fault '"sym": true' 'not every zero point is 8'
check_fault '"quant_method": "fp8"' 'says quant_method fp8'
check_fault '"novel": 1' 'accept novel'
expect 0 '2 tensors in f32' nibfold dequantize packed -o out --accept other --accept novel

# A weight that was packed as it is stored is still rotated, but an unknown setting has no hold on it.
expect 0 'kept exactly' nibfold pack faulty -o packed --accept novel
expect 0 '2 tensors in f32' nibfold dequantize packed -o out
configure '"rotation": "novel"'
expect 0 'kept exactly' nibfold pack faulty -o packed --accept rotation
expect 3 'fc.weight: it is stored rotated.* left out' nibfold dequantize packed -o out
expect 0 '2 tensors in f32' nibfold dequantize packed -o out --accept rotation
expect 1 'it is stored rotated' nibfold pack packed -o again

# Nor does a dense layer that cannot be rounded.
write_model infinite a.fc.weight:4,32 b.fc.weight:4,32
printf '\x7c' | dd of=infinite bs=1 seek=$(($(wc -c <infinite) - 1)) conv=notrunc 2>/dev/null
expect 3 'tensor b.fc.weight: .*; it is copied' nibfold pack infinite -o packed
expect 0 'a.fc.weight .* nibfold-i' nibfold inspect packed
