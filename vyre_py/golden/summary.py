"""What moved between two listings: instructions by kind, registers and shared memory."""

from __future__ import annotations

import re
from collections import Counter

from .listing import Listing

_STATIC_SHARED = re.compile(r"\.shared\b.*\.[bsuf](\d+)\s+[$%\w]+\s*(?:\[(\d+)\])?\s*;")
_DYNAMIC_SHARED = re.compile(r"\.extern \.shared.*// (\d+) bytes")
_KINDS_SHOWN = 8


def summarize(old: Listing, new: Listing) -> list[str]:
    if not (old.is_ptx and new.is_ptx):
        return []
    before, after = (Counter(line.opcode for line in listing.lines if line.opcode) for listing in (old, new))
    moved = sorted(
        (kind for kind in before | after if before[kind] != after[kind]),
        key=lambda kind: (-abs(after[kind] - before[kind]), kind),
    )
    kinds = [f"{after[kind] - before[kind]:+} {kind}" for kind in moved[:_KINDS_SHOWN]]
    kinds += [f"{len(moved) - _KINDS_SHOWN} more kinds"] * (len(moved) > _KINDS_SHOWN)
    classes = sorted(old.registers | new.registers)
    return [
        f"instructions: {_change(before.total(), after.total())}" + (f" ({', '.join(kinds)})" if kinds else ""),
        "registers: " + (", ".join(f"{c} {_change(old.registers[c], new.registers[c])}" for c in classes) or "none"),
        f"shared memory: {_change(_shared_bytes(old), _shared_bytes(new))} bytes",
    ]


def _change(before: int, after: int) -> str:
    return str(before) if before == after else f"{before} -> {after}"


def _shared_bytes(listing: Listing) -> int:
    total = 0
    for line in listing.lines:
        if dynamic := _DYNAMIC_SHARED.search(line.text):
            total += int(dynamic[1])
        elif not line.opcode and (static := _STATIC_SHARED.search(line.text.partition("//")[0])):
            total += int(static[1]) // 8 * int(static[2] or 1)
    return total
