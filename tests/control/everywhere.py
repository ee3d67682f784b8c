"""Every way in which these tests run a kernel."""

import pytest

import vyre_py as vy
from tests.kernels import compiled
from tests.lower.round_trips import through
from vyre_py.lower.rewrites import run_all_once

LAUNCHERS = {
    "interpreter": vy.interpret,
    "run_all": through(run_all_once),
    "sm_80 O0": compiled(optimize=False),
    "sm_80": compiled(),
    "gfx942": compiled("gfx942"),
    "gfx1100": compiled("gfx1100"),
}
everywhere = pytest.mark.parametrize("launch", LAUNCHERS.values(), ids=LAUNCHERS)
