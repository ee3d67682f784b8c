"""Real kernels against the reference interpreter's answers."""

import itertools
from functools import partial

import pytest

import vyre_py as vy
from tests.corpus import RUNNABLE, check_run, descriptor_of, each_case, read_case
from tests.kernels import AMD, assembles


@pytest.mark.sweep
@each_case(*RUNNABLE)
def test_interpreter(name):
    case = read_case(name)
    descriptor = descriptor_of(case)
    assert case["runs"]
    for run in case["runs"]:
        check_run(case, descriptor, run, partial(vy.interpret, descriptor))


@each_case(*RUNNABLE)
def test_compiled(name, device):
    case = read_case(name)
    descriptor = descriptor_of(case)
    for optimize in (False, True) if device == "cuda" or name.startswith("semantics") else (True,):
        kernel = vy.compile(descriptor, "sm_80", optimize=optimize)
        for run in case["runs"]:
            check_run(case, descriptor, run, partial(kernel.launch, device=device))


@each_case("semantics", "catalog", every=3)
def test_compiled_for_one_amd_chip(name):
    case = read_case(name)
    descriptor = descriptor_of(case)
    check_run(case, descriptor, case["runs"][0], vy.compile(descriptor, AMD[len(name) % len(AMD)]).launch)


@each_case("semantics")
def test_each_op_assembles(name):
    assert assembles(vy.compile(descriptor_of(read_case(name)), "sm_80").text, "sm_80")


@pytest.mark.sweep
@each_case(*RUNNABLE)
def test_every_target_assembles_and_runs(name):
    case = read_case(name)
    descriptor = descriptor_of(case)
    for target, optimize in itertools.product(["sm_75", "sm_80", "sm_90", "sm_120", *AMD], (False, True)):
        print(target, optimize)
        kernel = vy.compile(descriptor, target, optimize=optimize)
        assert assembles(kernel.text, target)
        for run in case["runs"] if optimize or target in ("sm_80", *AMD) else case["runs"][:1]:
            check_run(case, descriptor, run, kernel.launch)
