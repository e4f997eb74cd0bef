# shellcheck shell=bash
# For tests of programs. Moves to a new folder, which is removed at the end.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit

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
