#!/bin/sh
# Everything that needs an NVIDIA GPU. $PYTHON needs the dependencies, pytest and pytest-xdist, but not vyre_py itself.
# The arguments choose among the steps. Each runs even if one before it failed, because time on a GPU is scarce.
set -u

PYTHON=${PYTHON:-python3}
case $PYTHON in
/*) ;;
*/*) PYTHON=$PWD/$PYTHON ;;
esac
cd "$(dirname "$0")/.." || exit 1
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"
# JAX would take most of the memory, in each process.
export XLA_PYTHON_CLIENT_PREALLOCATE=false
unset VYRE_DEVICE

tests() {
    # This -m replaces the default one, which leaves out the sweeps. The folder left out needs jsonschema, and no GPU.
    "$PYTHON" -m pytest -q -n auto --tb=short -m gpu --ignore tests/descriptor
}

sanitize() {
    if ! command -v compute-sanitizer >/dev/null; then
        echo "skipped: compute-sanitizer is not on PATH"
        return
    fi
    # The bindings look up functions that a driver may lack; a failure that matters raises in the test.
    compute-sanitizer --tool "$1" --error-exitcode 1 --report-api-errors no \
        "$PYTHON" -m pytest -q --tb=short -m "gpu and not sweep" tests/examples tests/ready/test_shapes.py
}

memcheck() { sanitize memcheck; }
racecheck() { sanitize racecheck; }
benchmark() { "$PYTHON" -m benchmarks gpu; }

"$PYTHON" -m vyre_py.cli targets || exit 1

# Without this, the tests would all be skipped and seem to pass.
"$PYTHON" - <<'END' || exit 1
import sys

from vyre_py.errors import DeviceError
from vyre_py.runtime.cuda import find_gpu

try:
    find_gpu("sm_80")
except DeviceError as error:
    sys.exit(f"gpu_check: this needs an NVIDIA GPU of sm_80 or later: {error.problem}")
END

[ $# -gt 0 ] || set -- tests memcheck racecheck benchmark
failed=
for step; do
    printf '\n== %s\n' "$step"
    case $step in
    tests | memcheck | racecheck | benchmark) "$step" || failed="$failed $step" ;;
    *) echo "gpu_check: the steps are tests, memcheck, racecheck and benchmark" >&2 && exit 2 ;;
    esac
done

if [ -n "$failed" ]; then
    echo "gpu_check: failed:$failed" >&2
    exit 1
fi
echo "gpu_check: passed"
