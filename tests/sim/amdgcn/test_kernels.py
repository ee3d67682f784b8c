"""clang's output for kernels.cu gives NumPy's answers, with every check on."""

import pytest

from tests.sim.amdgcn import cases
from tests.sim.amdgcn.clang import CDNA, CHIPS

VARIANTS = {
    "O1": ("-O1",),
    "Os": ("-Os",),
    "long branches": ("-mllvm", "-amdgpu-s-branch-bits=5"),
    "DPP scans": ("-mllvm", "-amdgpu-atomic-optimizer-strategy=DPP"),
    "native float atomics": ("-munsafe-fp-atomics",),
    "preloaded arguments": ("-mllvm", "-amdgpu-kernarg-preload-count=8"),
}


@pytest.mark.sweep
@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("name", cases.CASES)
def test_kernel(name, chip):
    cases.check(name, chip)


def test_long_branches_and_dpp_scans():
    text = cases.text_for("gfx942", *VARIANTS["long branches"], *VARIANTS["DPP scans"])
    assert "post_getpc" in text
    assert "row_bcast" in text
    for name in ("collatz", "scan", "spill"):
        cases.check(name, "gfx942", text)


#: Both RDNA chips, and the CDNA ones by turns.
BUILDS = [(variant, chip) for at, variant in enumerate(VARIANTS) for chip in (CDNA[at % 3], "gfx1100", "gfx1201")]


@pytest.mark.sweep
@pytest.mark.parametrize("name", cases.CASES)
@pytest.mark.parametrize(("variant", "chip"), BUILDS)
def test_variants(variant, chip, name):
    cases.check(name, chip, cases.text_for(chip, *VARIANTS[variant]))
