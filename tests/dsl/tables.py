"""Evaluates many formulas over columns of operands, in one kernel or on constants."""

import ml_dtypes
import numpy as np

import vyre_py as vy
from tests.kernels import DTYPES, compiled
from vyre_py.dsl import dtypes

TARGETS = ("sm_80", "gfx942", "gfx1100")
BYTE_FLOATS = {dtype: np.dtype(getattr(ml_dtypes, f"float8_{dtype.name[2:]}")) for dtype in dtypes.BYTE_FLOATS}
NUMPY_TYPES = {dtype: name for name, dtype in DTYPES.items()} | BYTE_FLOATS | {vy.boolean: np.dtype(np.uint8)}
TYPES = DTYPES | {name: dtype for dtype, name in BYTE_FLOATS.items()}


def build(formulas, columns, profile="native", flags=()):
    """The kernel, and an empty array for each formula."""
    k, outputs = vy.KernelBuilder("table", block=64, profile=profile), {}
    buffers = [k.buffer(f"in{n}", TYPES[column.dtype], access="read") for n, column in enumerate(columns)]
    with k.if_(k.global_id() < len(columns[0])), k.fastmath(*flags):
        operands = [buffer[k.global_id()] for buffer in buffers]
        for name, formula in formulas.items():
            result = formula(*operands)
            k.buffer(f"out{len(outputs)}", result.type)[k.global_id()] = result
            is_word = result.type is vy.boolean and profile == "vyre"
            outputs[name] = np.zeros(len(columns[0]), np.uint32 if is_word else NUMPY_TYPES[result.type])
    return k.descriptor(), outputs


def _in_a_kernel(launch):
    def evaluate(formulas, *columns, **options):
        descriptor, outputs = build(formulas, columns, **options)
        launch(descriptor, *columns, *outputs.values(), grid=-(-len(columns[0]) // 64))
        return outputs

    return evaluate


def _constants(column):
    bits = column.view(f"u{column.itemsize}")
    return [TYPES[bits.dtype](each).bitcast(TYPES[column.dtype]) for each in bits.tolist()]


def _on_constants(formulas, *columns):
    rows, outputs = list(zip(*map(_constants, columns), strict=True)), {}
    for name, formula in formulas.items():
        results = [formula(*row) for row in rows]
        dtype = NUMPY_TYPES[results[0].type]
        outputs[name] = np.array([each.bits for each in results], f"u{dtype.itemsize}").view(dtype)
    return outputs


def _after_run_all(descriptor, *arguments, **options):
    optimized = vy.lower.rewrites.run_all_once(descriptor)
    assert optimized is not descriptor
    vy.interpret(vy.KernelDescriptor.from_json(optimized.to_json()), *arguments, **options)


def folded(target):
    """The operands are constants that only the compiler sees through."""

    def evaluate(formulas, *columns):
        k, outputs, buffers = vy.KernelBuilder("folded", block=1, profile="native"), {}, {}
        for index, row in enumerate(zip(*map(_constants, columns), strict=True)):
            for name, formula in formulas.items():
                result = formula(*(k.var(each).value for each in row))
                if not index:
                    buffers[name] = k.buffer(f"out{len(outputs)}", result.type)
                    outputs[name] = np.zeros(len(columns[0]), NUMPY_TYPES[result.type])
                buffers[name][index] = result
        compiled(target)(k.descriptor(), *outputs.values(), grid=1)
        return outputs

    return evaluate


#: Each takes the formulas by name and the columns, and gives a column for each formula.
IN_KERNELS = {
    "interpreter": _in_a_kernel(vy.interpret),
    "run_all": _in_a_kernel(_after_run_all),
    "O0": _in_a_kernel(compiled(optimize=False)),
    "sm_70": _in_a_kernel(compiled("sm_70")),
    **{target: _in_a_kernel(compiled(target)) for target in TARGETS},
}
WAYS = {"constants": _on_constants, **IN_KERNELS}


def pairs(numbers, dtype):
    return np.array([(x, y) for x in numbers for y in numbers], dtype).T.copy()


def assert_same_floats(got, expected, *context):
    """Zeros must have the same sign. Any NaN is as good as another."""
    with np.errstate(all="ignore"):
        got, expected = (np.asarray(each).astype(np.float64) for each in (got, expected))
    is_right = np.where(np.isnan(expected), np.isnan(got), got.view(np.uint64) == expected.view(np.uint64))
    at = np.flatnonzero(~is_right)[:5]
    assert is_right.all(), ([each if isinstance(each, str) else each[at] for each in context], got[at], expected[at])
