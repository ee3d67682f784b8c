"""Turns a launch's print log into lines."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence

import numpy as np
import numpy.typing as npt

from ..descriptor.printing import FIRST_RECORD, RECORD_HEAD, PrintFormat, capacity, record_words, word_count
from ..descriptor.value_types import BF16, Family, ValueType

Words = npt.NDArray[np.uint32]


def show(log: Words, formats: Sequence[PrintFormat]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in _lines(log, formats))


def _lines(log: Words, formats: Sequence[PrintFormat]) -> Iterator[str]:
    """By workgroup, then by invocation. The sort is stable, so an invocation's own lines stay in order."""
    count, size = min(int(log[0]), capacity(formats)), record_words(formats)
    records = log[FIRST_RECORD : FIRST_RECORD + count * size].reshape(count, size)
    _, x, y, z, local_index = records.T[: len(RECORD_HEAD)]
    for record in records[np.lexsort((local_index, x, y, z))].tolist():
        (first, *texts), types = formats[record[0]]
        words = iter(record[len(RECORD_HEAD) :])
        bits = (sum(next(words) << 32 * place for place in range(word_count(type_))) for type_ in types)
        yield first + "".join(_spell(type_, each) + text for type_, each, text in zip(types, bits, texts, strict=True))
    if lost := int(log[0]) - count:
        yield f"[{lost:,} more lines were dropped: this kernel's print log holds {count:,}]"


def _spell(type_: ValueType, bits: int) -> str:
    """As NumPy does. A float gets the fewest digits that tell it from its neighbours."""
    if type_.family is Family.BOOL:
        return str(bool(bits))
    size = type_.bits // 8
    letter = "f" if type_.family is Family.FLOAT else "i" if type_.signed else "u"
    if type_ is BF16:
        bits, size = bits << 16, 4
    return str(np.frombuffer(bits.to_bytes(16, "little"), f"<{letter}{size}")[0])
