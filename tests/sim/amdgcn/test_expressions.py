"""clang's code for single expressions gives NumPy's bits, on the vector unit and on the scalar one."""

from functools import cache

import numpy as np
import pytest

import vyre_py as vy
from tests.sim.amdgcn import clang, expressions
from tests.sim.amdgcn.expressions import PAIRS, TYPES

GROUPS = {
    "integers": (expressions.INTEGERS, ()),
    "floats": (expressions.FLOATS + expressions.CONVERSIONS, ()),
    "flushed": (expressions.FLUSHED, ("-fgpu-flush-denormals-to-zero",)),
}
#: The row of the data that a thread takes. One row to a workgroup makes every value uniform.
ROWS = {"vector": "GPU(workgroup_id_x) * 64 + GPU(workitem_id_x)", "scalar": "GPU(workgroup_id_x)"}
#: Few enough that clang is quick, and that a failure names its neighbours.
PER_KERNEL = 24


def chunks(table):
    return [table[start : start + PER_KERNEL] for start in range(0, len(table), PER_KERNEL)]


def source_of(table, unit):
    """Each expression has its own three inputs and one output in a row of 8-byte slots, so that none is merged."""
    lines = [expressions.PRELUDE]
    for number, chunk in enumerate(chunks(table)):
        lines += [
            f'extern "C" __attribute__((global)) void k{number}(const u64* __restrict in, u64* __restrict out) {{',
            f"u32 row = {ROWS[unit]}; in += row * {3 * len(chunk)}; out += row * {len(chunk)};",
        ]
        for at, it in enumerate(chunk):
            loads = ", ".join(f"{name} = *({it.source}*)(in + {3 * at + n})" for n, name in enumerate("abc"))
            lines.append(f"{{ {it.source} {loads}; *({it.result}*)(out + {at}) = {it.text}; }}")
        lines.append("}")
    return "\n".join(lines)


def samples(random, name, count):
    """Random bits, modest numbers and the type's edges, with some rows where two operands are equal."""
    dtype, shape = TYPES[PAIRS.get(name, name)], (3, count, *[2] * (name in PAIRS))
    bits = random.integers(1 << 64, size=shape, dtype=np.uint64).astype(f"u{dtype.itemsize}")
    if dtype.kind in "ui":
        limits = np.iinfo(dtype)
        modest = bits.view(dtype) >> random.integers(8 * dtype.itemsize, size=shape).astype(dtype)
        edges = np.array([0, 1, 2, limits.max, limits.max - 1, limits.min, limits.max // 2 + 1], dtype)
    else:
        limits = np.finfo(np.float32 if name == "bf16" else dtype)
        modest = (random.standard_normal(shape) * 4.0 ** random.integers(-2, 4, shape)).astype(dtype)
        edges = np.array([0, 1, 2.5, np.inf, np.nan, limits.max, limits.tiny, limits.tiny / 8, limits.tiny * 0.75])
        edges = np.concatenate((edges, -edges)).astype(dtype)
    kinds = random.integers(3, size=shape)
    values = np.where(kinds == 0, bits.view(dtype), np.where(kinds == 1, modest, random.choice(edges, shape)))
    values[1, ::16] = values[0, ::16]
    return values


@cache
def problem(group, count):
    random, problems = np.random.default_rng(7), []
    with np.errstate(all="ignore"):
        for it in GROUPS[group][0]:
            operands = samples(random, it.source, count)
            problems.append(
                (it, operands, np.asarray(it.function(*operands)).astype(TYPES[PAIRS.get(it.result, it.result)]))
            )
    return problems


def slots(values):
    rows = np.ascontiguousarray(values).view(np.uint8).reshape(len(values), -1)
    return np.pad(rows, ((0, 0), (0, 8 - rows.shape[1])), constant_values=0xA5).view(np.uint64)[:, 0]


def mismatches(it, found, expected):
    unsigned = f"u{expected.itemsize}"
    wrong = found.view(unsigned) != expected.view(unsigned)
    if expected.dtype.kind not in "ui":
        with np.errstate(all="ignore"):
            wrong &= ~(np.isnan(found) & np.isnan(expected))
            if it.ulps is not None:
                wrong &= ~(np.abs(found - expected) <= it.ulps * np.spacing(np.abs(expected)))
    return np.flatnonzero(wrong.reshape(len(wrong), -1).any(axis=1))


def check(group, unit, chip, count, *options):
    table, needed = GROUPS[group]
    text = clang.compile_source(source_of(table, unit), chip, "-w", "-ffp-contract=off", "-fwrapv", *needed, *options)
    failures = []
    for number, chunk in enumerate(chunks(problem(group, count))):
        data = np.stack([slots(operand) for _, operands, _ in chunk for operand in operands], axis=1)
        out, block = np.zeros((count, len(chunk)), np.uint64), 64 if unit == "vector" else 1
        vy.load(text, entry=f"k{number}").launch(data, out, grid=count // block, block=block)
        for (it, operands, expected), column in zip(chunk, out.T, strict=True):
            size = expected[0].nbytes
            found = column.copy().view(np.uint8).reshape(count, 8)[:, :size].copy().view(expected.dtype)
            found = found.reshape(expected.shape)
            for at in mismatches(it, found, expected)[:1]:
                failures.append(
                    f"{it.result} = {it.text} of {it.source} {operands[:, at]}: {found[at]}, not {expected[at]}"
                )
    assert not failures, "\n".join(failures)


#: Between them these use every encoding. The sweep has the rest.
QUICK = [("vector", "gfx942"), ("vector", "gfx1100"), ("scalar", "gfx1201")]


@pytest.mark.parametrize(("unit", "chip"), QUICK)
@pytest.mark.parametrize("group", GROUPS)
def test_expressions(group, unit, chip):
    check(group, unit, chip, 64)


@pytest.mark.sweep
@pytest.mark.parametrize("chip", clang.CHIPS)
@pytest.mark.parametrize("unit", ROWS)
@pytest.mark.parametrize("group", GROUPS)
def test_every_chip(group, unit, chip):
    check(group, unit, chip, 1024 if unit == "vector" else 128)


@pytest.mark.sweep
@pytest.mark.parametrize(("unit", "chip"), [*QUICK, ("scalar", "gfx90a")])
@pytest.mark.parametrize("group", GROUPS)
def test_without_optimisation(group, unit, chip):
    check(group, unit, chip, 128, "-O0")


@pytest.mark.sweep
@pytest.mark.parametrize("chip", clang.CHIPS)
def test_llvms_other_instruction_selector(chip):
    check("floats", "vector", chip, 1024, "-mllvm", "-global-isel", "-mllvm", "-global-isel-abort=0")
