"""The user's source lines, for errors."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import ParamSpec, TypeVar

from ..errors import BuildError, DescriptorError

P = ParamSpec("P")
T = TypeVar("T")

_NOT_THE_USER = (f"{__package__}.", "contextlib")


def user_line() -> str:
    frame: FrameType = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_NOT_THE_USER):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def misuse(problem: str, fix: str) -> BuildError:
    return BuildError(problem, fix=fix, where=user_line())


def at_user_line(method: Callable[P, T]) -> Callable[P, T]:
    """For methods that pass a user's argument into a descriptor's record, which does the checking."""

    @functools.wraps(method)
    def located(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except DescriptorError as error:
            raise misuse(f"{error.where}: {error.problem}", error.fix) from None

    return located
