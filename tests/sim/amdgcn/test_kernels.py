"""clang's output for kernels.cu gives NumPy's answers, with every check on."""

import pytest

from tests.sim.amdgcn import cases
from tests.sim.amdgcn.clang import CHIPS


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("name", cases.CASES)
def test_kernel(name, chip):
    cases.check(name, chip)


@pytest.mark.sweep
@pytest.mark.parametrize("level", ["-O1", "-Os"])
@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("name", cases.CASES)
def test_at_other_levels(name, chip, level):
    cases.check(name, chip, cases.text_for(chip, level))
