"""`MatrixMma` and `LoadMatrix`, with the fragment layouts of PTX's `mma.sync` and `ldmatrix`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from vyre_py.descriptor import MatrixMmaElement
from vyre_py.descriptor.resolved import Node
from vyre_py.sim import floats
from vyre_py.sim.arrays import Array, first, some
from vyre_py.sim.faults import Fault
from vyre_py.sim.interpreter.lanes import Value
from vyre_py.sim.interpreter.memory_ops import offsets_of, poison_by_part
from vyre_py.sim.interpreter.numbers import bits_of, from_bits
from vyre_py.sim.interpreter.state import Handler, State

#: The row and the column of each element of a fragment, indexed by register, lane and place within the register.
_Layout: TypeAlias = tuple[Array, Array]

_LANES = 32
_ROW_BYTES = 16
_GROUP, _MEMBER = np.divmod(np.arange(_LANES)[:, None], 4)
_FORMATS = {MatrixMmaElement.F16: floats.F16, MatrixMmaElement.BF16: floats.BF16, MatrixMmaElement.TF32: floats.TF32}


def _registers(count: int) -> Array:
    return np.arange(count)[:, None, None]


def _a_layout(per_word: int) -> _Layout:
    register = _registers(4)
    return _GROUP + 8 * (register % 2), (_MEMBER + 4 * (register // 2)) * per_word + np.arange(per_word)


def _b_layout(per_word: int) -> _Layout:
    return (_MEMBER + 4 * _registers(2)) * per_word + np.arange(per_word), _GROUP


_SUM_LAYOUT = _GROUP + 8 * (_registers(4) // 2), 2 * _MEMBER + _registers(4) % 2


def _matrices(registers: Sequence[Array], layout: _Layout) -> Array:
    """One matrix for every 32 lanes."""
    rows, columns = np.broadcast_arrays(*layout)
    elements = np.stack([register.reshape(-1, *rows.shape[1:]) for register in registers], axis=1)
    matrices = np.empty((len(elements), rows.max() + 1, columns.max() + 1), elements.dtype)
    matrices[:, rows, columns] = elements
    return matrices


def _fragment(matrices: Array, layout: _Layout) -> list[Array]:
    """The inverse of `_matrices`."""
    return [register.flatten() for register in matrices[:, *layout].swapaxes(0, 1)]


def _require_whole_subgroups(state: State) -> None:
    width = state.batch.warp_size
    subgroups = state.threads // width
    if some(short := np.bincount(subgroups)[subgroups] < width):
        problem = f"a matrix op needs all {width} lanes of the subgroup, and some are not active"
        raise Fault("divergent-warp", problem, state.threads[first(short)])


def _multiply(state: State, node: Node, *operands: Value) -> list[Value]:
    _require_whole_subgroups(state)
    form = _FORMATS[node.kind.a_type]
    per_word = 4 // form.size
    factors = (operands[:4], _a_layout(per_word)), (operands[4:6], _b_layout(per_word))
    a, b = (
        _matrices([floats.widen(word.data.view(form.dtype), form) for word in words], layout)
        for words, layout in factors
    )
    # einsum multiplies every pair, where BLAS might skip a zero that meets an infinity.
    products = _fragment(np.einsum("smk,skn->smn", a, b), _SUM_LAYOUT)
    settle = from_bits(node.results[0].type, state.profile)
    sums = [
        Value(settle(bits_of((product + addend.data).astype(np.float32))), addend.poison)
        for product, addend in zip(products, operands[6:], strict=True)
    ]
    if all(word.poison is None for word in operands[:6]):
        return sums
    a, b = (_matrices([word.poisoned().repeat(per_word) for word in words], layout) for words, layout in factors)
    spoiled = _fragment(np.logical_or(a.any(axis=2, keepdims=True), b.any(axis=1, keepdims=True)), _SUM_LAYOUT)
    return [Value(each.data, each.poisoned() | poison) for each, poison in zip(sums, spoiled, strict=True)]


def _load_matrix(state: State, node: Node, index: Value) -> list[Value]:
    _require_whole_subgroups(state)
    count, buffer = node.kind.count, state.shared[node.bindings[0].slot]
    naming = state.threads % _LANES < 8 * count
    threads = state.threads[naming]
    rows, poison = buffer.load_for_subgroup(threads, offsets_of(buffer, threads, index.at(naming)), _ROW_BYTES)

    across = 2 * _MEMBER + np.arange(2)
    row, column = (across, _GROUP) if node.kind.transpose else (_GROUP, across)
    layout = 8 * _registers(count) + row, column
    words = [halves.view(np.uint32) for halves in _fragment(rows.view(np.uint16).reshape(-1, 8 * count, 8), layout)]
    if poison is None:
        return [Value(word) for word in words]
    spoiled = _fragment(poison_by_part(poison, 8).reshape(-1, 8 * count, 8), layout)
    return [Value(word, halves[::2] | halves[1::2]) for word, halves in zip(words, spoiled, strict=True)]


HANDLERS: dict[str, Handler] = {"MatrixMma": _multiply, "LoadMatrix": _load_matrix}
