#!/usr/bin/env bash
# nibfold-bench as a user runs it. Nothing here depends on speed. Usage: bench.sh PROGRAMS
set -euo pipefail
golden=$(cd "$(dirname "$0")/../golden" && pwd)
source "$(dirname "$0")/../support/expect.sh"
bench=(run nibfold-bench --benchmark_min_time=0.001)

expect 0 'attention is not included' "${bench[@]}" --shape smollm2-135m --layers 1 --weights int4
expect 0 'int8/int16/m:3/t:1 .* q8-int16-scalar' "${bench[@]}" --shape 40x100 --layers 2 \
    --weights int8 --precision int16 --m 3 --threads 1 --isa scalar --offsets added --block 16
expect 0 '"read_limit_share"' "${bench[@]}" --shape 64x64 --layers 1 --benchmark_format=json
expect 0 'f16/f32 median' "${bench[@]}" --shape 64x64 --layers 1 --benchmark_filter=f16 \
    --benchmark_repetitions=2
expect 0 'int4, block 32 +[0-9]' "${bench[@]}" --layout --shape 96x64 --layers 2
deep=("${bench[@]}" --shape smollm2-135m --layers 1 --depth)
expect 0 '^ +300 +2 +1 +[0-9.]+ +[0-9.e-]+ +[0-9]+% +[0-9.]+  q5_1-q5_1-f32-scalar$' "${deep[@]}" 70,300 \
    --cache f16,q5_1 --m 2 --threads 1 --isa scalar
expect 2 "'q4_k' is not one of" "${deep[@]}" 70 --cache q4_k
expect 2 'needs a --shape' "${deep[@]}" 70 --shape 64x64
expect 2 'needs --depth' "${bench[@]}" --cache f16
expect 2 "'int3' is not one of" "${bench[@]}" --weights int3
expect 2 "'9x' is neither" "${bench[@]}" --shape 9x
expect 1 'absent: No such file' "${bench[@]}" --model absent
for flag in format=xml out_format=xml repetitions=-1; do
    expect 2 "benchmark_${flag%=*}: '${flag#*=}' is not" "${bench[@]}" "--benchmark_$flag"
done
expect 2 'flag has a bad value' "${bench[@]}" --benchmark_time_unit=years

small=("${bench[@]}" --shape 64x64 --layers 1 --weights int8)
expect 0 'int8/int8' "${small[@]}" --benchmark_out=report
expect 0 '"read_limit_share"' cat report
if [[ -e /dev/full ]]; then
    into_full_disk() { "$@" >/dev/full; }
    expect 1 'standard output: No space left' into_full_disk "${small[@]}"
    expect 1 'standard output' into_full_disk "${small[@]}" --benchmark_format=json
    expect 1 'standard output' into_full_disk "${bench[@]}" --layout --shape 96x64 --layers 2
    expect 1 'full: could not write the report' "${small[@]}" --benchmark_out=/dev/full
fi

# One square layer of halves, which only the configuration says is mirrored.
write_model model.safetensors h.0.attn.c_proj.weight:64,64
echo '{"model_type": "gpt2"}' >config.json
expect 0 'taken as \[K,N\] and folded: config.json' "${bench[@]}" --model model.safetensors
expect 0 'taken as \[N,K\]' "${bench[@]}" --model model.safetensors --orientation nk

# Of a mixture's experts, each in its own entry or in a stack, only those that a token chooses count.
mixture=("${bench[@]}" --precision int8 --weights 'own,int4' --m '1,3' --model)
expect 0 'chooses 2 of 5 experts' "${mixture[@]}" "$golden/experts/qwen3_moe"
expect 0 'chooses 3 of 4 experts' "${mixture[@]}" "$golden/experts/gpt_oss" --active-experts 3
expect 2 'cannot choose 5 of 4 experts' "${mixture[@]}" "$golden/experts/gpt_oss" --active-experts 5
expect 0 '^8 linear layers, 56.9 M weights' "${bench[@]}" --shape qwen3-30b-a3b --layers 1 \
    --benchmark_filter=int4/int8
expect 0 'SIMULATED' "${bench[@]}" --simulate

# Every kernel that runs is named, and scalar code gets a warning.
mixed=("${bench[@]}" --model "$golden/weights.gguf" --precision int8)
expect 0 'q4-int8-[a-z0-9-]+ on [0-9] layers?, .* bf16-f32-[a-z0-9-]+ on 1 layer$' "${mixed[@]}"
expect 0 'Warning: scalar kernels, which are slow, ran on 10 of 10 layers' "${mixed[@]}" --isa scalar

# K-quants get super-blocks, unless an activation block is asked for.
k_quant=("${bench[@]}" --model "$golden/q5_k.gguf" --precision int8)
expect 0 '  super-q5-int8' "${k_quant[@]}"
expect 0 '  q5-int8' "${k_quant[@]}" --activation-block 32
expect 0 '  super-q5-int8' "${k_quant[@]}" --activation-block 32 --super-blocks
