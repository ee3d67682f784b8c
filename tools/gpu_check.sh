#!/bin/sh
# Everything that needs an NVIDIA GPU. $PYTHON needs the dependencies, but not vyre_py itself or pytest-xdist.
# Every step runs even if one before it failed, because time on a GPU is scarce.
set -u

PYTHON=${PYTHON:-python3}
case $PYTHON in
/*) ;;
*/*) PYTHON=$PWD/$PYTHON ;;
esac
cd "$(dirname "$0")/.." || exit 1
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"
unset VYRE_DEVICE

failed=
step() {
    name=$1
    shift
    printf '\n== %s\n' "$name"
    "$@" || failed="$failed $name"
}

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

# This -m replaces the default one, which leaves out the sweeps. The folder left out needs jsonschema, and no GPU.
step tests "$PYTHON" -m pytest -q -m gpu --ignore tests/descriptor

if command -v compute-sanitizer >/dev/null; then
    for tool in memcheck racecheck; do
        # The bindings look up functions that a driver may lack; a failure that matters raises in the test.
        step "$tool" compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no \
            "$PYTHON" -m pytest -q -m gpu tests/examples
    done
else
    printf '\n== memcheck and racecheck are skipped: compute-sanitizer is not on PATH\n'
fi

step benchmarks "$PYTHON" -m benchmarks

if [ -n "$failed" ]; then
    echo "gpu_check: failed:$failed" >&2
    exit 1
fi
echo "gpu_check: passed"
