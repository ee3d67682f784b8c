import os
import subprocess
import sys

import numpy as np
import pytest

import vyre_py as vy
from benchmarks import counts
from examples.gemm import gemm
from tests.kernels import count
from tests.shared_data import ROOT


def multiply(launch, m, n, k, **options):
    random = np.random.default_rng(0)
    a, b = random.standard_normal((m, k)).astype(np.float16), random.standard_normal((k, n)).astype(np.float16)
    c = np.full((m, n), np.nan, np.float16)
    result = launch(a, b, c, n, k, grid=(m // 128, n // 128), **options)
    np.testing.assert_allclose(c, a.astype(np.float64) @ b.astype(np.float64), rtol=1e-3, atol=1e-3)
    return result


def test_256_cubed(device):
    assert multiply(vy.compile(gemm()).launch, 256, 256, 256, device=device).device == device


@pytest.mark.parametrize(
    ("target", "optimize", "stages"), [("sm_80", False, 3), ("sm_75", True, 2), ("sm_80", True, 4)]
)
@pytest.mark.parametrize("shape", [(128, 256, 32), (256, 128, 160), (128, 128, 0)])
def test_other_shapes_and_settings(shape, target, optimize, stages, device):
    kernel = vy.compile(gemm(stages), target, optimize=optimize)
    assert multiply(kernel.launch, *shape, device=device).device == device


def test_on_the_interpreter():
    assert multiply(lambda *args, **kw: vy.interpret(gemm(), *args, **kw), 128, 256, 128).device == "interpreter"


def test_no_bank_conflicts_spills_or_wasted_loads():
    kernel = vy.compile(gemm())
    counters = multiply(kernel.launch, 256, 256, 256).counters
    assert counters.bank_conflicts == 0
    assert counters.global_load_sectors == 4 * 2 * 128 * 256 * 2 // 32  # each workgroup reads its two panels once
    assert kernel.resources().spill_bytes == 0
    assert count(kernel, "mov.f32") == 128  # the sums are zeroed, and never moved


def test_the_hot_loop_is_tight():
    figures = counts.count(vy.compile(gemm()).text, "sm_80")
    assert (counts.matrix_work(figures.hot_loop), figures.spills) == (64, 0)
    assert figures.per_matrix_instruction <= 2.3


@pytest.mark.parametrize(("opcode", "kind"), [("bar.sync", "race"), ("cp.async.wait_group", "pending-copy")])
def test_the_simulator_objects_to_lost_synchronisation(opcode, kind):
    lines = vy.compile(gemm()).text.splitlines()
    (position,) = [number for number, line in enumerate(lines) if opcode in line]
    broken = vy.load("\n".join(lines[:position] + lines[position + 1 :]))
    with pytest.raises(vy.SimulationError) as caught:
        multiply(broken.launch, 128, 128, 256)
    assert caught.value.kind == kind
    assert "ldmatrix" in lines[caught.value.line]


def test_the_demo(tmp_path):
    demo = [sys.executable, ROOT / "examples" / "gemm.py"]
    printed = subprocess.check_output(demo, cwd=tmp_path, text=True, env={**os.environ, "PYTHONPATH": str(ROOT)})
    assert "matches NumPy; it ran on device 'sim'" in printed
    assert "mma.sync" in (tmp_path / "build" / "gemm.sm_80.ptx").read_text()
