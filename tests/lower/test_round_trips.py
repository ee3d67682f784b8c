"""Real kernels, every op on edge values and random programs, after a trip through the optimiser and back."""

import contextlib
from functools import partial

import numpy as np
import pytest

import vyre_py as vy
from fixtures import FIXTURES
from tests.corpus import RUNNABLE, check_run, descriptor_of, each_case, names, read_case
from tests.descriptor.fragments import LAYOUTS, Product
from tests.kernels import compiled
from tests.lower.round_trips import checked, names_in, through
from tests.random_descriptors import program_from_seed
from tests.shared_data import needs_shared
from tests.sim.interpreter import cases
from tests.test_fixtures import assert_right
from vyre_py.lower.rewrites import (
    OptimizationStats,
    canonical_rewrite_passes,
    run_all,
    run_all_once,
    run_all_with_stats,
)

#: What Rust's emitter refuses, or emits only with an ulp_budget.
RUST_REFUSES = {
    *("SaturatingMul", "Shuffle", "Ballot", "WaveReduce", "WaveBroadcast", "FetchNand", "Sign"),
    *("Unpack4Low", "Unpack4High", "Unpack8Low", "Unpack8High", "SubgroupReduce", "SubgroupBroadcast"),
    *("Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Exp", "Log", "Exp2", "Log2", "Sin", "Cos", "Tanh"),
}


def check_case(name, targets=()):
    case = read_case(name)
    descriptor = descriptor_of(case)
    optimized = checked(descriptor)
    assert not RUST_REFUSES & (set(names_in(optimized)) - set(names_in(descriptor)))
    for launch in (partial(vy.interpret, optimized), *(vy.compile(optimized, target).launch for target in targets)):
        for run in case["runs"]:
            check_run(case, optimized, run, launch)
    return optimized


@needs_shared
@pytest.mark.parametrize("first", range(4))
def test_some_of_the_corpus(first):
    for name in names("semantics", "catalog")[3 * first :: 53]:
        check_case(name)


@pytest.mark.sweep
@each_case(*RUNNABLE)
def test_the_corpus(name):
    optimized = check_case(name, ("sm_80", "gfx942"))
    assert run_all(optimized).total_ops() <= optimized.total_ops()


@needs_shared
@pytest.mark.sweep
def test_the_catalog_loses_a_third_of_its_ops():
    total = OptimizationStats.zero()
    for name in names("catalog")[::4]:
        total.merge(run_all_with_stats(descriptor_of(read_case(name)))[1])
    assert total.ops_after < total.ops_before * 2 / 3


@needs_shared
def test_rusts_shapes_come_back_valid_or_are_refused_as_invalid():
    for name in names("shapes"):
        try:
            descriptor = descriptor_of(read_case(name))
        except vy.DescriptorError:
            continue
        errors = vy.verify(descriptor)
        if any(error.stops_compilation for error in errors):
            with pytest.raises(vy.EmitError):
                run_all(descriptor)
        else:
            assert len(vy.verify(run_all_once(descriptor))) <= len(errors), name


@pytest.mark.parametrize("name", FIXTURES)
def test_fixtures(name):
    """Between them they use every op."""
    fixture = FIXTURES[name]()
    optimized = checked(fixture.descriptor, run_all_once)
    assert optimized is not fixture.descriptor
    with pytest.raises(vy.TrapError) if fixture.trap else contextlib.nullcontext() as trap:
        vy.interpret(optimized, *fixture.arguments, grid=fixture.grid)
    assert not trap or trap.value.address == fixture.trap[1]
    assert_right(fixture)


@pytest.mark.parametrize("shape", LAYOUTS)
def test_every_matrix_shape(shape):
    product = Product(shape, "BF16", 2)
    sums = product.c.copy()
    through(run_all_once)(product.kernel(LAYOUTS[shape].lanes), product.a, product.b, sums, grid=2)
    np.testing.assert_array_equal(sums, product.ab + product.c)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.sweep if at % 29 else ()) for at, name in enumerate(cases.NAMES)],
)
def test_edge_values(name):
    cases.case(name).check(through(run_all_once))


def agrees(program, optimizer, launch=vy.interpret):
    return program.run(through(optimizer, launch)) == program.run(vy.interpret)


@pytest.mark.parametrize("seed", range(30))
def test_random_programs(seed):
    assert agrees(program_from_seed(seed, subgroup_size=64 if seed % 10 == 9 else 32), run_all)


@pytest.mark.sweep
@pytest.mark.parametrize("first", range(100, 400, 100))
def test_many_random_programs(first):
    """A lone round is tried too, since `run_all` would discard one that made the descriptor larger."""
    lone = [run_all_once, *(each.rewrite for each in canonical_rewrite_passes())]
    for seed in range(first, first + 100):
        program = program_from_seed(seed)
        assert agrees(program, lone[seed % len(lone)]), seed
        optimized = checked(program.descriptor)
        assert run_all(optimized).total_ops() <= optimized.total_ops(), seed
        launch = compiled(("sm_80", "gfx942")[seed % 2]) if seed % 5 == 0 else vy.interpret
        assert program._replace(descriptor=optimized).run(launch) == program.run(vy.interpret), seed
