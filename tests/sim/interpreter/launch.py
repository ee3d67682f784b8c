"""The one way in which these tests reach the interpreter."""

from contextlib import contextmanager

import numpy as np
import pytest

from vyre_py.descriptor import MemoryClass
from vyre_py.descriptor.signature import signature_of
from vyre_py.descriptor.value_types import element_size
from vyre_py.descriptor.verifier import resolve
from vyre_py.errors import SimulationError
from vyre_py.sim import interpreter
from vyre_py.sim.memory import GlobalMemory


def launch(descriptor, *arguments, grid=1, element_count=None, **options):
    """Runs in place on NumPy arrays and scalars, and returns the counters."""
    kernel = resolve(descriptor)
    signature = signature_of(kernel)
    grid = (grid, 1, 1) if isinstance(grid, int) else grid
    memory, addresses, lengths = GlobalMemory(), {}, {}
    for binding, argument in zip(signature.parameters, arguments, strict=True):
        if binding.memory_class is MemoryClass.Scalar:
            addresses[binding.slot] = int.from_bytes(argument.tobytes(), "little")
        else:
            addresses[binding.slot] = memory.map(argument.reshape(-1).view(np.uint8), binding.name)
            lengths[binding.slot] = argument.nbytes // element_size(binding.element_type)
    if element_count is None:
        element_count = grid[0] * signature.block[0]
    return interpreter.run(kernel, memory, addresses, lengths, grid=grid, element_count=element_count, **options)


@contextmanager
def faults(kind):
    with pytest.raises(SimulationError, match=r"Fix: .+\.$") as caught:
        yield caught
    assert caught.value.kind == kind


def words(count):
    return np.zeros(count, np.uint32)


def counting(count):
    """1, 2, 3 and so on, so that no element looks unwritten."""
    return np.arange(1, count + 1, dtype=np.uint32)
