"""Random programs against the interpreter when registers run short, and on subgroups of 64."""

from dataclasses import replace

import numpy as np
import pytest

import vyre_py as vy
from tests.kernels import AMD, assembles
from tests.random_descriptors import program_from_seed
from vyre_py.emit_amdgcn.pipeline import compile_descriptor
from vyre_py.lower.passes import make_options

#: Live values, and the VGPRs and SGPRs allowed.
PRESSURES = {"crowded": (400, None, None), "starved": (40, 24, 16), "both": (400, 24, 24)}


def compile_within(descriptor, target, vgprs=None, sgprs=None, optimize=True):
    options = replace(make_options(target, optimize, max_registers=vgprs), max_scalar_registers=sgprs)
    return vy.Kernel(compile_descriptor(descriptor, options))


def check(seed, target, live, vgprs, sgprs):
    program = program_from_seed(seed, live)
    kernel = compile_within(program.descriptor, target, vgprs, sgprs, optimize=seed % 3 > 0)
    assert program.run(lambda _, *arguments, grid: kernel.launch(*arguments, grid=grid)) == program.run(vy.interpret), (
        seed
    )
    assert kernel.stats.registers <= (vgprs or 512)
    return kernel


@pytest.mark.parametrize(("target", "pressure"), [*((each, "starved") for each in AMD), ("gfx942", "crowded")])
def test_spilled_programs_are_right(target, pressure):
    kernel = check(AMD.index(target), target, *PRESSURES[pressure])
    assert kernel.stats.spills > 0 < kernel.stats.scalar_spills


@pytest.mark.sweep
@pytest.mark.parametrize(("pressure", "count"), [("crowded", 2), ("starved", 12), ("both", 1)])
@pytest.mark.parametrize("target", AMD)
def test_many_spilled_programs(target, pressure, count):
    for seed in range(100 * (1 + AMD.index(target)), 1000)[:count]:
        assert assembles(check(seed, target, *PRESSURES[pressure]).text, target)


def test_a_crowd_keeps_its_type():
    """In this program a carrier's name is taken over by an f16."""
    assert vy.verify(program_from_seed(105, live=40).descriptor) == []


@pytest.mark.parametrize("first", [0, *(pytest.param(n, marks=pytest.mark.sweep) for n in range(12, 144, 12))])
def test_subgroups_of_64(first):
    for seed in range(first, first + 12):
        program = program_from_seed(seed, subgroup_size=64)
        kernel = vy.compile(program.descriptor, AMD[seed % 3], optimize=seed % 2)
        assert program.run(lambda _, *a, grid, kernel=kernel: kernel.launch(*a, grid=grid)) == program.run(vy.interpret)


def reversal(count, block=64):
    """Loads `count` words in each invocation, and stores them once all are in."""
    k = vy.KernelBuilder("reversal", block=block, profile="native")
    data = k.buffer("data", vy.u32)
    values = [data[k.local_id() + block * row] for row in range(count)]
    k.barrier()
    for row, value in enumerate(values[::-1]):
        data[k.local_id() + block * row] = value
    return k.descriptor()


def assert_reverses(kernel, count, block=64):
    data = np.arange(count * block, dtype=np.uint32).reshape(count, block)
    kernel.launch(result := data.copy(), grid=1)
    assert (result == data[::-1]).all()
    assert assembles(kernel.text, kernel.target)


def test_cdna_spills_to_agprs_before_memory():
    kernel = vy.compile(reversal(400), "gfx942")
    assert_reverses(kernel, 400)
    assert kernel.stats.accumulator_registers == kernel.stats.spills > 140
    assert (kernel.stats.scratch_bytes, kernel.stats.occupancy) == (0, 1)


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["gfx90a", "gfx1100"])
def test_scratch_beyond_an_instruction_s_offset(target):
    kernel = vy.compile(reversal(1100, block=8), target, max_registers=32)
    assert_reverses(kernel, 1100, block=8)
    assert kernel.stats.scratch_bytes > 4096


@pytest.mark.parametrize(("target", "most"), [("gfx942", 128), ("gfx1100", 192)])
def test_a_large_workgroup_still_fits_its_compute_unit(target, most):
    stats = vy.compile(reversal(200, block=1024), target).stats
    assert most - 8 <= stats.registers <= most
    assert stats.occupancy * 4 * (64 if target == "gfx942" else 32) >= 1024


def test_the_budget_reaches_nvidia_s_assembler():
    assert vy.compile(reversal(60), max_registers=32).resources().registers <= 32


@pytest.mark.parametrize("budget", [0, 23, 32.0, "64", True])
def test_a_bad_budget_is_refused(budget):
    with pytest.raises(vy.TargetError, match="from 24 up"):
        vy.compile(reversal(1), "gfx942", max_registers=budget)
