#!/bin/sh
# Runs the GPU tests and examples, then `ucxide check`, on this machine's driver. Needs no Rust.
# Arguments go to each test program: a word to filter by, or --nocapture.
set -u
bundle=$(CDPATH= cd -- "$(dirname -- "$0")" && pwd)

export UCXIDE_BIN="$bundle/bin/ucxide"
export UCX_PLUGIN_PATH="$bundle/lib/ucxide"
export UCX_NET_DEVICES="${UCX_NET_DEVICES:-lo}"

failed=
for suite in "$bundle"/tests/*; do
    echo "== ${suite##*/}"
    "$suite" --include-ignored "$@" || failed="$failed ${suite##*/}"
done
for expected in "$bundle"/examples/*.expected; do
    example=${expected%.expected}
    echo "== example ${example##*/}"
    printed=$(timeout 300 "$example") && [ "$printed" = "$(cat "$expected")" ] ||
        failed="$failed ${example##*/}"
    echo "$printed"
done
echo "== ucxide check"
"$UCXIDE_BIN" check || failed="$failed check"

if [ -n "$failed" ]; then
    echo "FAILED:$failed"
    exit 1
fi
echo "All passed."
