"""Repeated launches with a framework's arrays skip the checks, and must behave as if they had not."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import vyre_py as vy
from vyre_py import kernels as ready
from vyre_py.kernels import ready as ready_module

from . import kernels
from .conftest import HARDWARE
from .device_arrays import DLPackArray, Owner


class Tensor(DLPackArray):
    """As much of PyTorch's as a launch reads."""

    __module__ = "torch"
    is_cuda, requires_grad, device, exports = True, False, 0, 0

    def data_ptr(self):
        return self.address

    def get_device(self):
        return self.ordinal

    def stride(self):
        return self.strides

    def __dlpack__(self, **options):
        self.exports += 1
        return super().__dlpack__(**options)


@pytest.fixture(params=["stand_in", HARDWARE])
def owner(request, monkeypatch):
    """Only CUDA's launches are repeated, and only in a context that is current, as a framework leaves it."""
    if request.param == "stand_in":
        request.getfixturevalue("stand_in")
    monkeypatch.delenv("VYRE_DEVICE", raising=False)
    with Owner() as owner, owner._gpu.current():
        yield owner


@pytest.fixture
def torch(monkeypatch, owner):
    """Its current stream is `torch.stream`."""
    module = SimpleNamespace(stream=0, _C=None)
    module.cuda = SimpleNamespace(current_stream=lambda device: SimpleNamespace(cuda_stream=int(module.stream)))
    module.tensor = lambda host: owner.upload(host, Tensor)
    monkeypatch.setitem(sys.modules, "torch", module)
    return module


@pytest.fixture
def saxpy():
    return vy.compile(kernels.saxpy(noalias=True, align=16))


X = np.arange(64, dtype=np.float32)


def test_a_repeat_takes_new_addresses_numbers_and_streams(owner, torch, saxpy):
    x, y, other_x, other_y = (torch.tensor(each) for each in (X, X, -X, X))
    saxpy.launch(2.0, x, y, 64, grid=1)
    torch.stream = owner.stream()
    assert saxpy.launch(5.0, other_x, other_y, 10, grid=1).device == "cuda"
    assert (x.exports, other_x.exports) == (1, 0)
    assert owner.download(other_y, torch.stream).tolist() == [*(-4 * X[:10]), *X[10:]]
    assert (owner.download(y) == 3 * X).all()


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda owner, x, y: (2.0, y, y, 16), "overlap"),
        (lambda owner, x, y: (2.0, owner.view(Tensor, y.address + 48, (16,), X.dtype), y, 16), "overlap"),
        (lambda owner, x, y: (2.0, owner.view(Tensor, x.address + 4, (16,), X.dtype), y, 16), "align"),
        (lambda owner, x, y: (2.0, owner.view(Tensor, x.address, (16,), np.dtype("i4")), y, 16), "int32"),
        (lambda owner, x, y: (2.0, x, y, -1), "-1"),
        (lambda owner, x, y: (2.0, x, y, 1.0), "1.0"),
        (lambda owner, x, y: (1e300, x, y, 16), "1e.300"),
    ],
)
def test_what_the_checks_refuse_is_still_refused(owner, torch, saxpy, change, problem):
    x, y = (owner.view(Tensor, torch.tensor(X).address, (16,), X.dtype) for _ in range(2))
    saxpy.launch(1.0, x, y, 16, grid=1)
    with pytest.raises(vy.LaunchError, match=problem):
        saxpy.launch(*change(owner, x, y), grid=1)
    assert (owner.download(y) == 2 * X[:16]).all()


def test_a_ready_kernel_is_repeated_only_with_the_same_settings(owner, torch):
    rows = X.reshape(2, 32)
    x, y, *outs = (torch.tensor(each) for each in (rows, 3 * rows, *np.zeros((3, 2), np.float32)))
    for source, out, correction in zip((x, y, x), outs, (0, 0, 1), strict=True):
        ready.std(source, correction=correction, out=out)
    assert y.exports == 0
    expected = rows.std(-1), 3 * rows.std(-1), rows.std(-1, ddof=1)
    np.testing.assert_allclose([owner.download(out) for out in outs], expected, rtol=1e-5)


def test_the_tuner_keeps_the_fastest_tiles(stand_in, monkeypatch):
    """The clock counts launches, and those of the first choice are dearest."""
    choices = [ready.Tiles(32, 32, 32, 1, 2), ready.Tiles(16, 32, 32, 1, 2)]
    monkeypatch.setattr(ready.products, "matmul_tiles", lambda *problem: choices)
    monkeypatch.setattr(ready.matmul, "_tuned", {})
    monkeypatch.setattr(ready_module, "_LAUNCHES", 1)

    def clock():
        return sum(6 // np.prod(launch[1:4]) for launch in stand_in.called("cuLaunchKernel"))

    monkeypatch.setattr(ready_module, "time", SimpleNamespace(perf_counter=clock))
    with Owner() as owner:
        a, out = (owner.upload(np.ones((32, 32), np.float16), DLPackArray) for _ in range(2))
        assert ready.matmul.tune(a, a, out=out) == (choices[1], {choices[0]: 6, choices[1]: 3})
        assert ready.matmul.compile(a, a, out=out).text == ready.matmul.compile(a, a, out=out, tiles=choices[1]).text
        assert (owner.download(out) == 32).all()
