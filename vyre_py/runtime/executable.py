"""Assembly that is ready to run, and the choice of the device that runs it."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..errors import AssemblyError, DeviceError, LaunchError, TrapError, suggest
from ..lower.ir import TRAP_RECORD
from ..sim.counters import Counters
from ..targets import Isa
from . import cuda
from .calls import Call

if TYPE_CHECKING:
    from ..sim import amdgcn, ptx

_DEVICES = ("auto", "cuda", "hip", "sim")
_AMDGCN = re.compile(r"^[ \t]*\.(amdgcn_target|amdhsa_kernel)\b", re.MULTILINE)
_KERNEL_DIRECTIVES = {Isa.PTX: "a `.entry`", Isa.AMDGCN: "an `.amdhsa_kernel`"}


class Executable:
    def __init__(self, text: str, entry_name: str, isa: Isa, target: str, trap_tags: Sequence[str] | None) -> None:
        """`trap_tags` is None if the text has no trap record."""
        self.text = text
        self.entry_name = entry_name
        self.isa = isa
        self.target = target
        self._trap_tags = trap_tags
        self._trap_symbol = None if trap_tags is None else TRAP_RECORD.name
        self._on_gpu = cuda.Launcher(text, entry_name, self._trap_symbol)

    @cached_property
    def module(self) -> ptx.Module | amdgcn.Module:
        return _parse(self.text, self.isa)

    @property
    def entry(self) -> ptx.Entry | amdgcn.Entry:
        return self.module.entries[self.entry_name]

    def run(self, call: Call, device: str, workgroups: Any, max_steps: Any) -> tuple[str, Counters | None]:
        gpu = self._choose_gpu(call, device, wants_simulator=workgroups is not None or max_steps is not None)
        counters, record = None, None
        if gpu is None:
            from .simulation import simulate

            counters, record = simulate(self.module, self.entry_name, call, self._trap_symbol, workgroups, max_steps)
        elif 0 not in call.grid:
            record = self._on_gpu.launch(gpu, call)
        if record and record[0]:
            _, address, number, invocation = record
            tag = dict(enumerate(self._trap_tags or (), start=1)).get(number, f"number {number}")
            raise TrapError(tag, address, invocation)
        return "sim" if gpu is None else "cuda", counters

    def _choose_gpu(self, call: Call, device: str, wants_simulator: bool) -> cuda.Gpu | None:
        """None means the simulator."""
        device, where = _resolve(device)
        if self.isa is Isa.AMDGCN:
            if device in ("cuda", "hip"):
                problem = "AMDGCN does not run on CUDA" if device == "cuda" else "there is no HIP launcher"
                raise DeviceError(problem, where=where, fix='use "sim" or "auto"')
            return None
        if device == "hip":
            raise DeviceError("PTX does not run on HIP", where=where, fix='use "cuda", "sim" or "auto"')
        if device == "cuda" and wants_simulator:
            raise LaunchError("workgroups and max_steps apply only to the simulator", where=where, fix='use "sim"')
        if device == "sim" or wants_simulator:
            return None
        try:
            return cuda.find_gpu(self.target, call.arrays)
        except cuda.NoGpu:
            if device == "cuda" or any(array.is_on_device for array in call.arrays):
                raise
            return None


def from_text(text: str | bytes, entry_name: str | None) -> Executable:
    if isinstance(text, bytes | bytearray):
        text = text.rstrip(b"\0").decode(errors="replace")
    if not isinstance(text, str):
        raise AssemblyError(f"expected PTX or AMDGCN text, got a {type(text).__name__}", fix="pass the text itself")
    text = text.removeprefix("\ufeff")
    isa = Isa.AMDGCN if _AMDGCN.search(text) else Isa.PTX
    module = _parse(text, isa)
    entry_name = _choose_entry(module.entries, entry_name, _KERNEL_DIRECTIVES[isa])
    executable = Executable(text, entry_name, isa, module.target, () if TRAP_RECORD.name in module.variables else None)
    executable.module = module
    return executable


def _parse(text: str, isa: Isa) -> ptx.Module | amdgcn.Module:
    module: ptx.Module | amdgcn.Module = importlib.import_module(f"..sim.{isa.value}", __package__).parse(text)
    return module


def _choose_entry(names: Collection[str], wanted: str | None, directive: str) -> str:
    if not names:
        raise AssemblyError("the text has no kernel", fix=f"pass text with {directive}")
    if wanted is None and len(names) > 1:
        raise AssemblyError("the text has several kernels", fix=f"choose with entry=: {', '.join(names)}")
    if wanted is not None and (not isinstance(wanted, str) or wanted not in names):
        raise AssemblyError(f"the text has no kernel {wanted!r}", where="entry", fix=suggest(str(wanted), names))
    return next(iter(names)) if wanted is None else wanted


def _resolve(device: str) -> tuple[str, str]:
    """The device that is meant, and what named it."""
    where = "device"
    if device == "auto" and os.environ.get("VYRE_DEVICE"):
        where, device = "VYRE_DEVICE", os.environ["VYRE_DEVICE"]
    if device not in _DEVICES:
        raise LaunchError(f"{device!r} is not a device", where=where, fix=suggest(str(device), _DEVICES))
    return device, where
