"""CUDA C++ to PTX through NVRTC, which needs no GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from vyre_py.errors import AssemblyError, DeviceError


def compile_cuda(source: str, target: str = "sm_80", *, options: Sequence[str] = ()) -> str:
    """The PTX for `source`. `options` are NVRTC's own, such as `-DTILE=64`."""
    nvrtc = _load()
    arguments = [f"--gpu-architecture={target.replace('sm_', 'compute_')}".encode(), *map(str.encode, options)]
    (program,) = _checked(*nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(arguments), arguments)
        if status:
            log = _text(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            problem = f"NVRTC cannot compile the source ({status.name}):\n{log.rstrip()}\n"
            raise AssemblyError(problem, fix="correct what the log names")
        return _text(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _load() -> Any:
    try:
        from cuda.bindings import nvrtc

        # The bindings look for the library on the first call, and raise RuntimeError if it is absent.
        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise DeviceError(f"NVRTC is not available ({error})", fix='run `pip install ".[cuda]"`') from error
    return nvrtc


def _checked(status: Any, *results: Any) -> tuple[Any, ...]:
    if status:
        raise DeviceError(f"NVRTC failed with {status.name}", fix='reinstall it with `pip install ".[cuda]"`')
    return results


def _text(program: Any, get_size: Any, get_text: Any) -> str:
    (size,) = _checked(*get_size(program))
    buffer = bytearray(size)
    _checked(*get_text(program, buffer))
    return buffer.rstrip(b"\0").decode(errors="replace")
