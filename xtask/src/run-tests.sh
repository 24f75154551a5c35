#!/bin/sh
# Usage: run-tests [--sanitize | --python | --python-bench] [ARGUMENT...]
#
# Runs the GPU tests and examples, then `ucxide check`, on this machine's driver. Needs no Rust.
# With --sanitize it runs only the tests, made smaller, under the CUDA toolkit's compute-sanitizer.
# Other arguments go to each test program: a word to filter by, or --nocapture.
#
# --python runs the Python package's tests with PyTorch, CuPy and JAX, and --python-bench measures what
# its calls cost. Both use $PYTHON or python3, install nothing, and pass the other arguments on.
set -u
bundle=$(CDPATH= cd -- "$(dirname -- "$0")" && pwd)

export UCXIDE_BIN="$bundle/bin/ucxide"
export UCXIDE_LIBUCP="$bundle/lib/ucxide/libucp.so.0"
export UCX_PLUGIN_PATH="$bundle/lib/ucxide"
export UCX_NET_DEVICES="${UCX_NET_DEVICES:-lo}"

# The tests that cannot run under the sanitizer: a part of each one's name, then why.
UNSANITIZED="\
memory_is_detected_whether needs a process with no driver, and the sanitizer loads it
a_process_with_only_host needs a process with no driver, and the sanitizer loads it
memory_from_a_driver_that_is_loaded_later needs a process with no driver, and the sanitizer loads it
a_sink_that_a_frozen_peer stops a process that the sanitizer is attached to
following_the_applications_work makes its first copy while it holds a stream shut
running_kernel transfers beside a kernel, and the sanitizer runs one at a time
info_says_why_a_hidden_gpu hides the GPU, which the sanitizer has opened by then
explain_says_when_the_gpu_is_not_there hides the GPU, which the sanitizer has opened by then
a_survivor_of_random_kills measures memory, of which the sanitizer takes its own"

# Some tests ask the driver for what it refuses, and some of their processes never start it.
MEMCHECK="--tool memcheck --target-processes all --report-api-errors no --require-cuda-init no
    --launch-timeout 0 --max-connections 200 --error-exitcode 9"

failed= skipped=0

plainly() {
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
}

sanitized() {
    sanitizer=$(PATH="$PATH:${CUDA_HOME:-/usr/local/cuda}/bin" && command -v compute-sanitizer) || {
        echo "run-tests: compute-sanitizer is neither on PATH nor in CUDA_HOME/bin" >&2
        exit 2
    }
    export UCXIDE_TEST_TRANSPORTS="${UCXIDE_TEST_TRANSPORTS:-sm}"
    export UCXIDE_TEST_MAX_SIZE="${UCXIDE_TEST_MAX_SIZE:-1048576}"
    export UCXIDE_TEST_MAX_COUNT="${UCXIDE_TEST_MAX_COUNT:-10}"
    export UCXIDE_TEST_SLOWDOWN="${UCXIDE_TEST_SLOWDOWN:-5}"
    for suite in "$bundle"/tests/*; do
        echo "== ${suite##*/} under compute-sanitizer"
        names=$("$suite" --include-ignored --list "$@" | sed -n 's/: test$//p') skips=
        while read -r part reason; do
            for name in $(echo "$names" | grep -F "$part"); do
                echo "skipped $name: it $reason"
                skips="$skips --skip $name" skipped=$((skipped + 1))
            done
        done <<END
$UNSANITIZED
END
        # The tests' own watchdogs cannot end a hang of the sanitizer itself. It serves one process
        # at a time, so tests that ran together would only time each other out.
        RUST_TEST_THREADS=1 timeout -k 10 1800 "$sanitizer" $MEMCHECK "$suite" --include-ignored \
            $skips "$@" || failed="$failed ${suite##*/}"
    done
}

# Runs Python with the wheel unpacked in a temporary folder.
with_wheel() {
    python=${PYTHON:-python3}
    site=$(mktemp -d) || exit 2
    trap 'rm -rf "$site"' EXIT
    "$python" -m zipfile -e "$bundle"/python/ucxide-*.whl "$site" || exit 2
    env -u UCX_PLUGIN_PATH PYTHONDONTWRITEBYTECODE=1 \
        PYTHONPATH="$site${PYTHONPATH:+:$PYTHONPATH}${libraries:+:$libraries}" "$python" "$@"
    exit
}

libraries=
case ${1-} in
--python)
    shift && libraries=$bundle/python/pytest
    export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
    with_wheel -m pytest "$bundle/python/bindings/python/tests/gpu" "$@"
    ;;
--python-bench)
    shift
    with_wheel "$bundle/python/benches/clients/compare_python.py" --gpu \
        --baseline "$bundle/python/python_baseline" "$@"
    ;;
--sanitize) shift && sanitized "$@" ;;
*) plainly "$@" ;;
esac

if [ -n "$failed" ]; then
    echo "FAILED:$failed"
    exit 1
elif [ "$skipped" -gt 0 ]; then
    echo "Skipped $skipped, and the rest passed."
else
    echo "All passed."
fi
