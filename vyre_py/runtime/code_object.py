"""Reads the metadata of an AMD code object: MessagePack, in a note of a 64-bit ELF file."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from typing import Any

from .binaries import Resources

_PT_NOTE = 4
_METADATA_NOTE = b"AMDGPU\0", 32
_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
#: For each first byte of an item: its kind, and either its number or the format of the number that follows.
_TAGS: dict[int, tuple[str, int | str]] = {
    **{tag: ("number", tag) for tag in range(0x80)},
    **{0x100 + value: ("number", value) for value in range(-32, 0)},
    **{0x80 + count: ("map", count) for count in range(16)},
    **{0x90 + count: ("array", count) for count in range(16)},
    **{0xA0 + count: ("string", count) for count in range(32)},
    **{
        first + at: (kind, f">{code}")
        for first, kind, codes in (
            (0xC4, "string", "BHI"),
            (0xCA, "number", "fdBHIQbhiq"),
            (0xD9, "string", "BHI"),
            (0xDC, "array", "HI"),
            (0xDE, "map", "HI"),
        )
        for at, code in enumerate(codes)
    },
}


def kernels_of(binary: bytes) -> list[dict[str, Any]]:
    """The entries of `amdhsa.kernels`."""
    notes = (_unpack(io.BytesIO(content)) for kind, content in _notes(binary) if kind == _METADATA_NOTE)
    return [kernel for note in notes for kernel in note["amdhsa.kernels"]]


def resources_of(binary: bytes) -> Resources:
    kernels = kernels_of(binary)

    def largest(key: str) -> int:
        return int(max((kernel.get(key, 0) for kernel in kernels), default=0))

    return Resources(largest(".vgpr_count"), 4 * largest(".vgpr_spill_count"), largest(".private_segment_fixed_size"))


def _notes(binary: bytes) -> Iterator[tuple[tuple[bytes, int], bytes]]:
    table, entry_size, count = struct.unpack_from("<Q14xHH", binary, 32)
    for header in range(table, table + count * entry_size, entry_size):
        segment_type, at, size = struct.unpack_from("<I4xQ16xQ", binary, header)
        end = at + size if segment_type == _PT_NOTE else at
        while at < end:
            name_size, content_size, note_type = struct.unpack_from("<III", binary, at)
            name, content = at + 12, at + 12 + name_size + -name_size % 4
            yield (binary[name : name + name_size], note_type), binary[content : content + content_size]
            at = content + content_size + -content_size % 4


def _unpack(stream: io.BytesIO) -> Any:
    (tag,) = stream.read(1)
    if tag in _CONSTANTS:
        return _CONSTANTS[tag]
    kind, given = _TAGS[tag]
    number = given if isinstance(given, int) else struct.unpack(given, stream.read(struct.calcsize(given)))[0]
    match kind:
        case "map":
            return {_unpack(stream): _unpack(stream) for _ in range(number)}
        case "array":
            return [_unpack(stream) for _ in range(number)]
        case "string":
            return stream.read(number).decode(errors="replace")
    return number
