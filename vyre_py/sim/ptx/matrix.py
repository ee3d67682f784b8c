"""`mma.sync` and `ldmatrix`.

Every fragment is made of tiles of 8 rows by 16 bytes, one register each: lane `l` holds bytes `4 * (l % 4)` onward of
row `l // 4`. A's tiles go down and then across; B's are its transpose's; the accumulator's rows have 8 columns.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vyre_py.sim import counters, floats
from vyre_py.sim.arrays import Array, Poison, any_element, either, first, some
from vyre_py.sim.faults import Fault
from vyre_py.sim.ptx.access import poison_by_element
from vyre_py.sim.ptx.opcodes import Opcode, Refusal
from vyre_py.sim.ptx.operands import Names, elements, expect
from vyre_py.sim.ptx.spaces import SPACES
from vyre_py.sim.ptx.state import WARP
from vyre_py.sim.ptx.warp import Collective, CollectiveBinder, Meeting, Value

_FORMATS = {"f16": floats.F16, "bf16": floats.BF16, "tf32": floats.TF32, "f32": floats.F32}
#: For each type of A and B, the shapes that it has, with the number of tiles along K.
_SHAPES = {
    "f16": {"m16n8k8": 1, "m16n8k16": 2},
    "bf16": {"m16n8k8": 1, "m16n8k16": 2},
    "tf32": {"m16n8k4": 1, "m16n8k8": 2},
}
_TILE_COUNTS = {"x1": 1, "x2": 2, "x4": 4}
_ROW_BYTES = 16


def _factor(tiles: Array, tile_rows: int) -> Array:
    """(register, thread, element) to (warp, row, k)."""
    registers, threads, per_lane = tiles.shape
    split = tiles.reshape(registers // tile_rows, tile_rows, threads // WARP, 8, 4 * per_lane)
    return split.transpose(2, 1, 3, 0, 4).reshape(threads // WARP, 8 * tile_rows, -1)


def _values(fragment: Sequence[Value], form: floats.Format) -> Array:
    bits = np.array([values for values, _ in fragment]).view(form.dtype)
    return floats.widen(bits, form).reshape(len(fragment), -1, 4 // form.size)


def _poisoned_rows(fragment: Sequence[Value], tile_rows: int) -> Array:
    flags = np.array([np.zeros(len(values), np.bool_) if poison is None else poison for values, poison in fragment])
    return any_element(_factor(flags[:, :, None], tile_rows))


def _accumulator(matrices: Array, per_register: int) -> Array:
    """(warp, row, column) to (register, thread, element)."""
    halves = matrices.reshape(-1, 2, WARP, 2 // per_register, per_register)
    return halves.transpose(1, 3, 0, 2, 4).reshape(4 // per_register, -1, per_register)


def _multiply(opcode: Opcode) -> CollectiveBinder:
    opcode.require("sync", "aligned")
    if opcode.one_of(("row", "col")) != "row" or not opcode.flag("col"):
        raise Refusal("only the .row.col layout is known")
    result_type, input_type = opcode.one_of(("f16", "f32")), opcode.one_of(_SHAPES)
    opcode.require(input_type, result_type if input_type == "f16" else "f32")
    depth = _SHAPES[input_type][opcode.one_of(_SHAPES[input_type])]
    input_form, result_form = _FORMATS[input_type], _FORMATS[result_type]
    per_register = 4 // result_form.size
    counts = 2 * depth, depth, 4 // per_register

    def exchange(_: Meeting, operands: Sequence[Value]) -> Sequence[Value]:
        a, b, c = operands[: 2 * depth], operands[2 * depth : 3 * depth], operands[3 * depth :]
        product = _factor(_values(a, input_form), 2) @ _factor(_values(b, input_form), 1).transpose(0, 2, 1)
        total = _accumulator(product, per_register) + _values(c, result_form)
        results = floats.narrow(total.ravel(), result_form).view(np.uint32).reshape(len(c), -1)
        poisons = [poison for _, poison in c]
        if any(poison is not None for _, poison in (*a, *b)):
            spoiled = _accumulator(_poisoned_rows(a, 2)[:, :, None] | _poisoned_rows(b, 1)[:, None, :], per_register)
            poisons = list(map(either, poisons, any_element(spoiled)))
        return list(zip(results, poisons, strict=True))

    def bind(operands: list[str], names: Names) -> Collective:
        expect(operands, 4)
        results = [names.result(text, "b32") for text in elements(operands[0], counts[2])]
        texts = [text for vector, count in zip(operands[1:], counts, strict=True) for text in elements(vector, count)]
        return Collective(exchange, results, [(names.source(text, "b32"), False) for text in texts], None)

    return bind


def _tiles(rows: Array, count: int, transpose: bool) -> Array:
    """Rows of eight elements, in the order of the lanes that named them, to (register, thread, element)."""
    tiles = rows.reshape(-1, count, 8, 8)
    return tiles.transpose((1, 0, 3, 2) if transpose else (1, 0, 2, 3)).reshape(count, -1, 2)


def _load(opcode: Opcode) -> CollectiveBinder:
    opcode.require("sync", "aligned", "m8n8", "b16")
    count, transpose = _TILE_COUNTS[opcode.one_of(_TILE_COUNTS)], opcode.flag("trans")
    generic = opcode.option(("shared", "shared::cta")) is None

    def bind(operands: list[str], names: Names) -> Collective:
        expect(operands, 2)
        address = names.address(operands[1])
        displacement = address.displacement - (SPACES["shared"].window if generic and not address.place else 0)

        def exchange(meeting: Meeting, operands: Sequence[Value]) -> Sequence[Value]:
            ((base, poison),) = operands
            naming = meeting.threads % WARP < 8 * count
            if poison is not None and some(unknown := poison & naming):
                raise Fault("uninitialized", "the address of a row is uninitialized", meeting.threads[first(unknown)])
            offsets = (base[naming] + base.dtype.type(displacement % (1 << 8 * base.itemsize))).astype(np.uint64)
            return _load_rows(meeting, meeting.threads[naming], offsets, count, transpose)

        results = [names.result(text, "b32") for text in elements(operands[0], count)]
        return Collective(exchange, results, [(address.base, False)], None)

    return bind


def _load_rows(meeting: Meeting, threads: Array, offsets: Array, count: int, transpose: bool) -> Sequence[Value]:
    rows, unwritten = meeting.context.shared.load_for_warp(threads, offsets, _ROW_BYTES)
    meeting.context.counters.bank_conflicts += counters.bank_conflicts(threads, offsets, _ROW_BYTES)
    tiles = np.ascontiguousarray(_tiles(rows.view(np.uint16), count, transpose))
    poisons: Sequence[Poison] = [None] * count
    if unwritten is not None:
        poisons = list(any_element(_tiles(np.array(poison_by_element(unwritten, 8)).T, count, transpose)))
    return list(zip(tiles.view(np.uint32)[:, :, 0], poisons, strict=True))


COLLECTIVES = {"mma": _multiply, "ldmatrix": _load}
