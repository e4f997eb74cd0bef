#!/usr/bin/env bash
# The tool's output is whole or absent, and harms no other file. Usage: cli_output.sh PROGRAMS
set -euo pipefail
source_model=$(cd "$(dirname "$0")/.." && pwd)/golden/whole/llama
source "$(dirname "$0")/../support/expect.sh"
cp -R "$source_model" llama
chmod -R u+w llama

ln -s llama/config.json link
for output in llama/{config.json,model.safetensors.index.json,tokenizer.json} llama/model-00002* link; do
    expect 2 'is the model itself, or one of its files' nibfold pack llama -o "$output"
    expect 2 'is the model itself, or one of its files' nibfold dequantize llama/model-00001* -o "$output"
done
expect 2 'writes safetensors, not GGUF' nibfold pack llama -o x.GGUF
diff -r llama "$source_model"

# A pipe that has lost its reader, as descriptor 4.
mkfifo pipe
# shellcheck disable=SC2094 # the reader is opened only so that the writer can be
exec 3<>pipe 4>pipe 3<&-

for command in pack dequantize; do
    expect 0 'right: ' nibfold $command llama -o right
    nibfold $command llama -o out >&- 2>&-
    cmp out right
    rm out
    nibfold $command llama -o out <&- 2>&- >/dev/null
    cmp out right
    rm out
    nibfold $command llama -o out >&4 2>&4
    cmp out right
    rm out
done
(ulimit -f 2 && expect 1 'right: File too large' nibfold pack llama -o right)
expect 0 'F32' nibfold inspect right
[[ $(echo *) == 'link llama pipe right' ]]

ln -sf gone llama/tokenizer.json
expect 3 'warning: llama/tokenizer.json: No such file' nibfold pack llama -o out
expect 0 'warning: llama/tokenizer.json: No such file' nibfold dequantize llama -o out

with_closed_output() { "$@" >&-; }
expect 1 'standard output' with_closed_output nibfold inspect llama

# stopped_by SIGNAL: a full pipe holds the tool at its first word of progress, until it has the signal.
stopped_by() {
    local status=0 tool tries=1000
    exec 3<>pipe
    dd if=/dev/zero of=pipe oflag=nonblock 2>/dev/null || true
    env --default-signal "$programs/nibfold" pack llama -o out 2>&3 &
    tool=$!
    until compgen -G 'out.part-*' || ((--tries == 0)); do sleep 0.01; done
    kill -s "$1" $tool
    dd if=pipe of=/dev/null iflag=nonblock 2>/dev/null || true
    wait $tool || status=$?
    echo "ended by $(kill -l $status)"
}

if env --default-signal true 2>/dev/null; then # only GNU's tools have these flags
    ulimit -c 0
    for signal in INT TERM HUP QUIT ALRM USR1 USR2 XCPU; do
        expect 0 "ended by $signal" stopped_by $signal
        expect 1 '^$' compgen -G 'out.part-*'
        cmp out right
    done
fi
