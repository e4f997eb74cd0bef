#!/usr/bin/env bash
# Each line that the manual's diffs add is in the file that they name.
set -euo pipefail
cd "$(dirname "$0")/../.."
lines=0
while IFS= read -r line; do
    if [[ $line == '+++ '* ]]; then
        file=${line#+++ }
    elif grep -qF -- "${line#+}" "$file"; then
        lines=$((lines + 1))
    else
        echo "$file lacks: ${line#+}"
        exit 1
    fi
done < <(grep -h '^+' docs/*.md)
[[ $lines -gt 0 ]]
