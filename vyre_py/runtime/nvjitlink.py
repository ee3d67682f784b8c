"""PTX to a cubin through nvJitLink, which needs no GPU."""

from __future__ import annotations

import re
from typing import Any

from ..errors import AssemblyError, DeviceError
from .binaries import Assembled, Resources

INSTALL_CUDA = 'run `pip install "vyre_py[cuda]"`, or `"vyre_py[cuda12]"` beside packages built for CUDA 12'


def _library() -> Any:
    try:
        from cuda.bindings import nvjitlink

        nvjitlink.version()  # the bindings look for the library on their first call
    except (ImportError, RuntimeError) as error:
        raise DeviceError(f"nvJitLink is not available ({error})", fix=INSTALL_CUDA) from error
    return nvjitlink


def can_assemble(target: str) -> bool:
    try:
        major, _ = _library().version()
    except DeviceError:
        return False
    return target != "sm_70" or bool(major < 13)


def assemble(text: str, target: str) -> Assembled:
    link = _library()
    if not can_assemble(target):
        fix = "launch the text, which the driver compiles; or use the `cuda12` extra, or sm_75 or later"
        raise AssemblyError(f"CUDA 13 makes no binaries for {target}", fix=fix)
    # With its cache on, nvJitLink skips the assembler and so its report.
    options = [f"-arch={target}", "-Xptxas=-v", "-no-cache"]
    try:
        handle = link.create(len(options), options)
    except link.nvJitLinkError as error:
        raise AssemblyError(f"nvJitLink cannot build for {target} ({error})", fix="upgrade nvidia-nvjitlink") from None
    try:
        source = text.encode(errors="replace") + b"\0"
        link.add_data(handle, link.InputType.PTX, source, len(source), "kernel.ptx")
        link.complete(handle)
        binary = _fetch(handle, link.get_linked_cubin_size, link.get_linked_cubin)
        return Assembled(binary, _resources(_log(handle, link.get_info_log_size, link.get_info_log)))
    except link.nvJitLinkError:
        log = _log(handle, link.get_error_log_size, link.get_error_log)
        raise AssemblyError(
            f"the PTX does not assemble for {target}:\n{log}\n", fix="correct what the log names"
        ) from None
    finally:
        link.destroy(handle)


def _fetch(handle: int, get_size: Any, get: Any) -> bytes:
    data = bytearray(get_size(handle))
    if data:
        get(handle, data)
    return bytes(data)


def _log(handle: int, get_size: Any, get: Any) -> str:
    return _fetch(handle, get_size, get).rstrip(b"\0\n").decode(errors="replace")


def _resources(log: str) -> Resources:
    def largest(pattern: str) -> int:
        return max(map(int, re.findall(pattern, log)), default=0)

    return Resources(
        registers=largest(r"[Uu]sed (\d+) registers"),
        spill_bytes=largest(r"(\d+) bytes spill stores"),
        stack_bytes=largest(r"(\d+) bytes stack frame"),
    )
