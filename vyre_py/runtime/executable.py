"""PTX that is ready to run, and the choice of the device that runs it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..errors import AssemblyError, DeviceError, LaunchError, TrapError, suggest
from ..lower.ir import TRAP_RECORD
from ..sim.counters import Counters
from . import cuda
from .calls import Call

if TYPE_CHECKING:
    from ..sim.ptx import Entry, Module

_DEVICES = ("auto", "cuda", "hip", "sim")


class Executable:
    def __init__(self, text: str, entry_name: str, target: str, trap_tags: Sequence[str] | None) -> None:
        """`trap_tags` is None if the text has no trap record."""
        self.text = text
        self.entry_name = entry_name
        self.target = target
        self._trap_tags = trap_tags
        self._trap_symbol = None if trap_tags is None else TRAP_RECORD.name
        self._on_gpu = cuda.Launcher(text, entry_name, self._trap_symbol)

    @classmethod
    def from_text(cls, text: str | bytes, entry_name: str | None) -> Executable:
        from ..sim.ptx import parse

        if isinstance(text, bytes | bytearray):
            text = text.rstrip(b"\0").decode(errors="replace")
        if not isinstance(text, str):
            raise AssemblyError(f"expected PTX text, got a {type(text).__name__}", fix="pass the text itself")
        text = text.removeprefix("\ufeff")
        module = parse(text)
        if not module.entries:
            raise AssemblyError("the text has no kernel", fix="pass PTX with a `.entry`")
        if entry_name is None and len(module.entries) > 1:
            raise AssemblyError("the text has several kernels", fix=f"choose with entry=: {', '.join(module.entries)}")
        entry_name = next(iter(module.entries)) if entry_name is None else entry_name
        if not isinstance(entry_name, str) or entry_name not in module.entries:
            fix = suggest(str(entry_name), module.entries)
            raise AssemblyError(f"the text has no kernel {entry_name!r}", where="entry", fix=fix)
        executable = cls(text, entry_name, module.target, () if TRAP_RECORD.name in module.variables else None)
        executable.module = module
        return executable

    @cached_property
    def module(self) -> Module:
        from ..sim.ptx import parse

        return parse(self.text)

    @property
    def entry(self) -> Entry:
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
        where = "device"
        if device == "auto" and os.environ.get("VYRE_DEVICE"):
            where, device = "VYRE_DEVICE", os.environ["VYRE_DEVICE"]
        if device not in _DEVICES:
            raise LaunchError(f"{device!r} is not a device", where=where, fix=suggest(str(device), _DEVICES))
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
