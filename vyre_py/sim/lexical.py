"""What neither assembly language allows. The parsers refuse it first, so that any run of digits is a number."""

from __future__ import annotations

import re

#: Far more than any constant needs, and far fewer than Python refuses to convert or to print.
MAX_DIGITS = 400
_STRING_OR_FLAW = re.compile(rf'"(?:[^"\\\n]|\\.)*+"|([^\x00-\x7f])|([0-9][0-9a-fA-FxX]{{{MAX_DIGITS}}})')


def find_flaw(code: str) -> tuple[int, str] | None:
    """The offset of the first in text that has no comments, and what it is."""
    for found in _STRING_OR_FLAW.finditer(code):
        if found[1]:
            return found.start(), f"the character {found[1]!a} is not ASCII"
        if found[2]:
            return found.start(), f"a number has more than {MAX_DIGITS} digits"
    return None
