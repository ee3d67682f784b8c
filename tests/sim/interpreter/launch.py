"""The one way in which these tests reach the interpreter."""

from contextlib import contextmanager

import numpy as np
import pytest

import vyre_py as vy


def launch(descriptor, *arguments, grid=1, **options):
    """Runs in place on NumPy arrays and scalars, and returns the counters."""
    return vy.interpret(descriptor, *arguments, grid=grid, **options).counters


@contextmanager
def faults(kind):
    with pytest.raises(vy.SimulationError, match=r"Fix: .+\.$") as caught:
        yield caught
    assert caught.value.kind == kind


def words(count):
    return np.zeros(count, np.uint32)


def counting(count):
    """1, 2, 3 and so on, so that no element looks unwritten."""
    return np.arange(1, count + 1, dtype=np.uint32)
