"""Launches with device arrays: on each vendor's stand-in, and on hardware."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vyre_py as vy

from . import kernels
from .device_arrays import DLPackArray, InterfaceArray, OldDLPackArray
from .kernels import compiled

X = np.arange(100, dtype=np.float32)
each_kind = pytest.mark.parametrize("kind", [DLPackArray, OldDLPackArray, InterfaceArray])


@each_kind
def test_native(owner, kind):
    x, y = owner.upload(X, kind), owner.upload(X + 1, kind)
    assert compiled(kernels.saxpy).launch(2.0, x, y, 100, grid=2).device == owner.DEVICE
    assert_array_equal(owner.download(y), 3 * X + 1)


@each_kind
def test_vyre_with_a_host_array_among_them(owner, kind):
    x, out = owner.upload(X, kind), owner.upload(-X, kind)
    compiled(kernels.add).launch(x, X[:50], out)
    assert_array_equal(owner.download(out), X + np.pad(X[:50], (0, 50)))


@each_kind
def test_bf16(owner, kind):
    values = (X[:8] / 3).astype(ml_dtypes.bfloat16)
    out = owner.upload(np.zeros_like(values), kind)
    compiled(kernels.copy).launch(owner.upload(values, kind), out, grid=1)
    assert_array_equal(owner.download(out), values)


@each_kind
def test_a_strided_view(owner, kind):
    whole = owner.upload(np.arange(8, dtype=np.int32), kind)
    view = owner.view(kind, whole.address + 4, (4,), whole.dtype)
    view.strides = (8,)
    compiled(kernels.negate_strided).launch(view, 2, grid=1)
    assert owner.download(whole).tolist() == [0, -1, 2, -3, 4, -5, 6, -7]


def test_an_empty_array_has_a_null_pointer(owner):
    out = owner.upload(-X, InterfaceArray)
    compiled(kernels.add).launch(InterfaceArray(0, (0,), X.dtype), X, out)
    assert_array_equal(owner.download(out), X)


def test_a_trap(owner):
    x = owner.upload(np.array([1, -1], np.int32), DLPackArray)
    with pytest.raises(vy.TrapError, match=r"invocation 1: .*'negative'"):
        compiled(kernels.checked_double).launch(x, stream=owner.stream())
    assert owner.download(x).tolist() == [2, -1]


@pytest.mark.parametrize(
    "spell",
    [
        lambda stream: stream,
        int,
        lambda stream: SimpleNamespace(cuda_stream=int(stream)),
        lambda stream: SimpleNamespace(ptr=int(stream)),
        lambda stream: SimpleNamespace(__cuda_stream__=lambda: (0, int(stream))),
    ],
    ids=["cuda-python", "handle", "torch", "cupy", "protocol"],
)
def test_the_callers_stream(owner, spell):
    stream, y = owner.stream(), owner.upload(X, DLPackArray)
    compiled(kernels.saxpy).launch(2.0, y, y, 100, grid=2, stream=spell(stream))
    assert y.consumer_stream == int(stream)
    assert_array_equal(owner.download(y, stream), 3 * X)


def test_host_arrays_on_the_callers_stream(owner):
    y = X.copy()
    compiled(kernels.saxpy).launch(2.0, X, y, 100, grid=2, stream=owner.stream())
    assert_array_equal(y, 3 * X)


@pytest.mark.parametrize("has_own_stream", [False, True])
def test_the_launch_follows_a_producers_pending_work(owner, has_own_stream):
    x, y = owner.upload(X, InterfaceArray), owner.upload(X, InterfaceArray)
    x.stream = int(owner.stream())
    owner.call(owner.FUNCTIONS.fill_words, x.address, int(np.float32(5).view(np.uint32)), 100, x.stream)
    stream = owner.stream() if has_own_stream else None
    compiled(kernels.saxpy).launch(2.0, x, y, 100, grid=2, stream=stream)
    assert_array_equal(owner.download(y, stream or x.stream), X + 10)


@pytest.mark.parametrize("kind", [DLPackArray, InterfaceArray])
@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda out: {"address": out.address + 4}, "not aligned to 16 bytes"),
        (lambda out: {"strides": (8,)}, "not contiguous"),
        (lambda out: {"is_read_only": True}, "read-only"),
        (lambda out: {"dtype": np.dtype(np.int32)}, "int32"),
    ],
)
def test_a_device_array_is_checked_as_it_lies(owner, kind, spoil, problem):
    whole = owner.upload(X, kind)
    out = owner.view(kind, whole.address, (8,), X.dtype)
    vars(out).update(spoil(out))
    with pytest.raises(vy.LaunchError, match=rf"argument 2 \('out'\): .*{problem}.*Fix: "):
        compiled(kernels.add).launch(X, X, out)
    assert_array_equal(owner.download(whole), X)


def test_a_written_device_array_may_not_overlap(owner):
    x = owner.upload(X, DLPackArray)
    with pytest.raises(vy.LaunchError, match=r"argument 0 \('x'\): it overlaps argument 2"):
        compiled(kernels.add).launch(x, X, InterfaceArray(x.address + 16, (8,), X.dtype))


def test_a_producers_later_work_follows_the_launch(owner):
    x, y = owner.upload(X, InterfaceArray), owner.upload(X, InterfaceArray)
    x.stream, stream = int(owner.stream()), owner.stream()
    compiled(kernels.saxpy).launch(2.0, x, y, 100, grid=2, stream=stream)
    owner.call(owner.FUNCTIONS.fill_words, x.address, 0, 100, x.stream)
    owner.call(owner.FUNCTIONS.synchronize, x.stream)
    assert_array_equal(owner.download(y, stream), 3 * X)
