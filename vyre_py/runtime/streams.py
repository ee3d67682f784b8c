"""Which stream a launch belongs on. A stream is its handle, and 0 is the default one."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable
from typing import Any

from ..errors import LaunchError

#: Their builds for ROCm keep these names.
_CURRENT_STREAMS: dict[str, Callable[[Any, Any], Any]] = {
    "torch": lambda torch, array: torch.cuda.current_stream(array.device) if array.is_cuda else None,
    "cupy": lambda cupy, array: cupy.cuda.get_current_stream(array.device.id),
}


def choose_stream(stream: Any, arguments: Iterable[Any]) -> int:
    """The given stream, or else the current one of the first device array's framework."""
    if stream is None:
        stream = next((found for found in map(_stream_of, arguments) if found is not None), 0)
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    handle = next((getattr(stream, name) for name in ("cuda_stream", "ptr") if hasattr(stream, name)), stream)
    if isinstance(handle, bool | float) or not hasattr(handle, "__int__") or not 0 <= int(handle) < 2**64:
        raise LaunchError(f"{stream!r} is not a stream", where="stream", fix="pass a stream object or its handle")
    return int(handle)


def _stream_of(argument: Any) -> Any:
    """None for anything but a sound device array. Refusing a bad one is left to the checks, which can name it."""
    with contextlib.suppress(AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        for cls in type(argument).__mro__:
            if (framework := cls.__module__.partition(".")[0]) in _CURRENT_STREAMS:
                return _CURRENT_STREAMS[framework](sys.modules[framework], argument)
        return argument.__cuda_array_interface__.get("stream")
    return None
