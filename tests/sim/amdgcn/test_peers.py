"""Triton's and clang's output gives NumPy's answers, with every check on."""

import pytest

from tests.shared_data import needs_shared
from tests.sim import peer_cases
from tests.sim.amdgcn.clang import CHIPS

pytestmark = needs_shared


@pytest.mark.parametrize("chip", ["gfx942", "gfx1100"])
@pytest.mark.parametrize("kernel", peer_cases.KERNELS)
def test_triton(kernel, chip):
    case = peer_cases.case("triton", kernel, chip)
    peer_cases.run(case)
    case.check()


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("kernel", ["saxpy", "softmax", "layernorm", "gelu"])
def test_clang(kernel, chip):
    case = peer_cases.case("clang", kernel, chip)
    peer_cases.run(case)
    case.check()
