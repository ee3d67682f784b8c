import itertools

import ml_dtypes
import numpy as np
import pytest

from tests.descriptor.arrays import DTYPES, FLOATS
from tests.descriptor.writer import Writer
from tests.sim.interpreter import cases, oracle
from tests.sim.interpreter.launch import launch
from vyre_py.descriptor import BinOp, Profile, UnOp, verify

VALUE_TYPES = (*cases.SCALARS, *oracle.VECTORS)


@pytest.mark.parametrize("name", cases.NAMES)
def test_case(name):
    cases.case(name).check(launch)


def test_a_case_notices_a_launch_that_does_nothing():
    with pytest.raises(AssertionError, match="wrong"):
        cases.case("binary_operators-F32-F32-native").check(lambda *arguments, grid: None)


@pytest.mark.parametrize("type_", VALUE_TYPES)
def test_the_cases_leave_out_only_what_verify_refuses(type_):
    elsewhere = {"Opaque", "Shuffle", "Ballot", "WaveReduce", "WaveBroadcast"}
    arities = dict.fromkeys(UnOp.variants, 1) | dict.fromkeys(BinOp.variants, 2) | {"Fma": 3}
    if type_ in FLOATS:  # the tests of the DSL's floats hold these to NumPy and mpmath
        elsewhere |= {"CopySign", "FloorDiv", "Pow"}
    sheet = cases.Sheet(Profile.Vyre, [type_], [(0,)])
    left_out = sorted(arities.keys() - oracle.operators_of(type_).keys() - elsewhere)
    for name in left_out:
        sheet.apply(name, *sheet.operands * arities[name])
    bindings = [target for target in DTYPES if not cases.can_store(type_, target)]
    for target in bindings:
        sheet.store(sheet.buffer(target), sheet.index, *sheet.operands)
    assert len(verify(sheet.descriptor())) == len(left_out) + len(bindings)


@pytest.mark.parametrize("type_", oracle.FORMATS)
def test_the_oracle_rounds_as_numpy_does(type_):
    limits = ml_dtypes.finfo(DTYPES[type_])
    random = np.random.default_rng(1)
    exponents = random.integers(max(limits.minexp - limits.nmant - 2, -160), min(limits.maxexp - 2, 126), 500)
    numbers = np.ldexp(random.uniform(-2, 2, 500), exponents).astype("f4" if type_ in oracle.SMALL_FLOATS else "f8")
    rounded = numbers.astype(DTYPES[type_])
    bits = [oracle.encode(type_, number, Profile.Native) for number in numbers.tolist()]
    assert bits == rounded.view(f"u{rounded.itemsize}").tolist()
    assert [oracle.decode(type_, each, Profile.Native) for each in bits] == rounded.astype("f8").tolist()


@pytest.mark.parametrize(
    ("type_", "profile"), list(itertools.product(("U8", "I16", "I32", "U64", "F16", "F64"), Profile))
)
def test_scalars(type_, profile):
    w = Writer(1, profile)
    scalar, out = w.scalar(type_), w.buffer(type_)
    w.store(out, w.u32(0), w.apply("LoadScalar", scalar))
    given, result = np.array(-3).astype(DTYPES[type_])[()], np.zeros(1, DTYPES[type_])
    launch(w.descriptor(), given, result)
    assert result[0] == given
