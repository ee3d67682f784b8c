"""The print log, as a GPU's driver hands it back."""

import numpy as np
import pytest

import vyre_py as vy

from . import kernels


def test_each_launch_shows_its_own_lines(any_device, capsys):
    k = vy.KernelBuilder("talker", block=2, profile="native")
    x = k.buffer("x", vy.f32)[k.local_id()]
    k.print("x = ", x)
    with k.if_(x < 0):
        k.trap("negative")
    kernel = vy.compile(k, kernels.TARGET)
    with pytest.raises(vy.TrapError):
        kernel.launch(np.array([0.5, -1], np.float32), grid=2, device=any_device)
    kernel.launch(np.array([2, 3], np.float32), grid=1, device=any_device)
    assert capsys.readouterr().out.splitlines() == [f"x = {x}" for x in (0.5, -1.0, 0.5, -1.0, 2.0, 3.0)]
