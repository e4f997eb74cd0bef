# shellcheck shell=bash
# For tests of the programs in the folder $1. Moves to a new folder, which is removed at the end.
programs=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit

# run PROGRAM ARGUMENT... runs one of them, under $EMULATOR if that is set.
run() {
    local program=$programs/$1
    [[ -f $program.exe ]] && program+=.exe
    ${EMULATOR:+"$EMULATOR"} "$program" "${@:2}"
}

nibfold() { run nibfold "$@"; }

# expect STATUS PATTERN COMMAND...: the command exits with STATUS and prints a match of PATTERN.
expect() {
    local wanted=$1 pattern=$2 status=0 output
    shift 2
    output=$("$@" 2>&1) || status=$?
    if [[ $status != "$wanted" ]] || ! grep -qE -- "$pattern" <<<"$output"; then
        printf '%s\nexited with %s; expected %s and /%s/ in:\n%s\n' "$*" "$status" "$wanted" \
            "$pattern" "$output"
        exit 1
    fi
}

# write_model FILE NAME:SHAPE... writes tensors of F16, made of digits, which are modest numbers.
write_model() {
    local file=$1 header='' at=0 tensor shape end
    shift
    for tensor; do
        shape=${tensor#*:}
        end=$((at + 2 * ${shape//,/*}))
        header+=",\"${tensor%%:*}\":{\"dtype\":\"F16\",\"shape\":[$shape],\"data_offsets\":[$at,$end]}"
        at=$end
    done
    header="{${header#,}}"
    {
        printf '%b\0\0\0\0\0\0%s' "$(printf '\\x%x' $((${#header} % 256)) $((${#header} / 256)))" "$header"
        seq 10000 $((9999 + at / 4)) | cut -c2- | tr -d '\n'
    } >"$file"
}
