"""Repeats a launch without its checks, when the arguments differ from an earlier one's only in addresses and numbers.

It serves PyTorch's and CuPy's arrays on the framework's current stream. Reading those through DLPack alone would take
several times as long as the driver's own call.
"""

from __future__ import annotations

import contextlib
import functools
import os
import struct
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from ..descriptor import BindingSlot

_MOST_REPLAYS = 256
#: The low bits of an address that are part of its array's traits.
_ALIGNMENT = 16
_SCALAR_CODES = {"Bool": "I", "F16": "e", "F32": "f", "F64": "d"} | {
    f"{sign}{bits}": code.upper() if sign == "U" else code
    for bits, code in ((8, "b"), (16, "h"), (32, "i"), (64, "q"))
    for sign in "UI"
}


class Extent(NamedTuple):
    address: int
    #: The bytes that it reaches, counted from its address.
    low: int
    high: int


class Record(NamedTuple):
    """A launch that passed its checks, and neither waited, allocated nor copied."""

    #: Takes the parameter block to keep. What it gives takes a stream, and is False if it can no longer launch.
    prepare: Callable[[bytearray], Callable[[int], bool]]
    packed: bytes
    offsets: Sequence[int]
    parameters: Sequence[BindingSlot]
    #: By the parameter's position.
    arrays: dict[int, Extent]
    #: Pairs of those that must not overlap.
    apart: Sequence[tuple[int, int]]


def _read_torch(tensor: Any) -> tuple[Hashable, int]:
    address = tensor.data_ptr()
    where = tensor.is_cuda, tensor.get_device(), address % _ALIGNMENT
    return (tensor.dtype, tensor.shape, tensor.stride(), tensor.requires_grad, where), address


def _read_cupy(array: Any) -> tuple[Hashable, int]:
    memory = array.data
    return (array.dtype, array.shape, array.strides, memory.device_id, memory.ptr % _ALIGNMENT), memory.ptr


def _read_number(number: Any) -> tuple[Any, Any]:
    return type(number), number


def _torch_stream(torch: Any, tensor: Any) -> Callable[[], int]:
    if raw := getattr(torch._C, "_cuda_getCurrentRawStream", None):  # the public way makes an object each time
        return functools.partial(raw, tensor.get_device())
    return lambda device=tensor.device: torch.cuda.current_stream(device).cuda_stream  # type: ignore[misc]


def _cupy_stream(cupy: Any, array: Any) -> Callable[[], int]:
    return lambda device=array.device.id: cupy.cuda.get_current_stream(device).ptr  # type: ignore[misc]


#: By module and class. A subclass may mean something else by these attributes.
_FRAMEWORKS = {
    ("torch", "Tensor"): (_read_torch, _torch_stream),
    ("torch", "Parameter"): (_read_torch, _torch_stream),
    ("cupy", "ndarray"): (_read_cupy, _cupy_stream),
}
#: Filled as each framework is first met.
_readers: dict[type, Callable[[Any], tuple[Hashable, Any]]] = dict.fromkeys((int, float, bool), _read_number)


def _package_of(argument: Any) -> str:
    return type(argument).__module__.partition(".")[0]


def _read(arguments: Sequence[Any], options: Hashable) -> tuple[Hashable, list[Any]]:
    traits, values = [options, os.environ.get("VYRE_DEVICE")], []
    for argument in arguments:
        trait, value = _readers[type(argument)](argument)
        traits.append(trait)
        values.append(value)
    return tuple(traits), values


class _Replay:
    def __init__(self, record: Record, positions: Sequence[int], stream: Callable[[], int], codes: list[str]) -> None:
        self.block, self.stream, self.lock = bytearray(record.packed), stream, threading.Lock()
        self.start = record.prepare(self.block)
        # Without the `<`, a float that is too large would be packed as an infinity.
        self.fields = [
            (struct.Struct(f"<{code}").pack_into, record.offsets[at]) for code, at in zip(codes, positions, strict=True)
        ]
        extents = {
            position: (own, *record.arrays[position][1:])
            for own, position in enumerate(positions)
            if position in record.arrays
        }
        self.apart = [(*extents[one], *extents[other]) for one, other in record.apart]

    def run(self, values: list[Any]) -> bool:
        for one, low, high, other, other_low, other_high in self.apart:
            if other_low - high < values[one] - values[other] < other_high - low:
                return False
        with self.lock:
            for (pack, offset), value in zip(self.fields, values, strict=True):
                pack(self.block, offset, value)
            return self.start(self.stream())


class Replays:
    def __init__(self) -> None:
        self._known: dict[Hashable, _Replay] = {}

    def repeat(self, arguments: Sequence[Any], options: Hashable) -> bool:
        """False, with nothing done, for whatever needs the checks: they can say what is wrong with it."""
        if not self._known:
            return False
        try:
            traits, values = _read(arguments, options)
            return self._known[traits].run(values)
        except (KeyError, TypeError, RuntimeError, OverflowError, struct.error):
            return False

    def remember(
        self, arguments: Sequence[Any], options: Hashable, record: Record | None, *, by_address: bool = False
    ) -> None:
        """Each argument is the parameter at its own position or, `by_address`, the array that starts where it does."""
        arrays = [each for each in arguments if type(each) not in (int, float, bool)]
        kinds = {(_package_of(each), type(each).__name__) for each in arrays}
        if record is None or not kinds <= _FRAMEWORKS.keys() or len({package for package, _ in kinds}) != 1:
            return
        read, stream = _FRAMEWORKS[kinds.pop()]
        _readers.update(dict.fromkeys(map(type, arrays), read))
        traits, values = _read(arguments, options)
        positions: Sequence[Any] = range(len(arguments))
        if by_address:
            found = {extent.address: position for position, extent in record.arrays.items()}
            positions = [found.get(value) for value in values]
            if sorted(positions, key=str) != sorted(record.arrays, key=str):
                return
        names = (record.parameters[at].element_type.variant_name for at in positions)
        codes = [
            "Q" if at in record.arrays else _SCALAR_CODES.get(name, "")
            for at, name in zip(positions, names, strict=True)
        ]
        if all(codes) and all((each.align or 1) <= _ALIGNMENT for each in record.parameters):
            if len(self._known) >= _MOST_REPLAYS:
                self._known = {}
            with contextlib.suppress(TypeError):  # an option that cannot be a key
                self._known[traits] = _Replay(
                    record, positions, stream(sys.modules[_package_of(arrays[0])], arrays[0]), codes
                )
