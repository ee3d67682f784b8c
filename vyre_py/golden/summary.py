"""What moved between two listings: instructions by kind, registers and memory."""

from __future__ import annotations

from collections import Counter

from .listing import Listing

_KINDS_SHOWN = 8


def summarize(old: Listing, new: Listing) -> list[str]:
    if type(old) is Listing or type(old) is not type(new):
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
        *(f"{kind}: {_change(old.memory[kind], new.memory[kind])} bytes" for kind in old.memory),
    ]


def _change(before: int, after: int) -> str:
    return str(before) if before == after else f"{before} -> {after}"
