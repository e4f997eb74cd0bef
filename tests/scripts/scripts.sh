#!/usr/bin/env bash
# The scripts empty only the folders that they made.
set -euo pipefail
source "$(dirname "$0")/../../scripts/common.sh"
source "$root/tests/support/expect.sh"

mkdir theirs
touch theirs/model
expect 1 'nibfold did not make theirs' clear_folder theirs
[[ -f theirs/model ]]

clear_folder ours
touch ours/stale
clear_folder ours
[[ -d ours && ! -e ours/stale ]]
