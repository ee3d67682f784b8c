"""What CUDA and HIP have in common: the choice of a GPU, and the steps of a launch."""

from __future__ import annotations

import contextlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ..errors import DeviceError, LaunchError
from ..lower.ir import Buffer
from .arrays import LEGACY_STREAM, Array
from .calls import Call
from .printing import Words

KERNEL_FAULT_FIX = 'run it with device="sim", which names the faulting thread and line'
OUT_OF_MEMORY_FIX = "free some device memory, or pass smaller arrays"
#: A launch clears only the start of a record. The rest is read only where the kernel has written it.
_CLEARED_WORDS = 4
#: CU_EVENT_DISABLE_TIMING, and hipEventDisableTiming.
_EVENT_WITHOUT_TIMING = 2


class NoGpu(DeviceError):
    """There is no GPU that can run the kernel. That is an ordinary state, in which `auto` simulates."""


class Driver(Protocol):
    def call(self, name: str, *arguments: Any) -> Any:
        """The function's one result, or all of them. A failure raises DeviceError."""


@dataclass(frozen=True, eq=False)
class Gpu(ABC):
    driver: Driver
    ordinal: int
    name: str
    #: Spelt as a target is.
    chip: str

    @abstractmethod
    def runs(self, target: str) -> bool: ...

    @abstractmethod
    def is_current(self) -> bool: ...

    @abstractmethod
    def current(self) -> contextlib.AbstractContextManager[Any]:
        """Directs the driver's calls to this GPU, and afterwards leaves the caller's choice as it was."""

    @abstractmethod
    def wait(self, stream: int) -> None:
        """Until the stream's work is done."""

    def stream_handle(self, stream: int) -> int:
        """The driver's own spelling."""
        return stream


_Gpu = TypeVar("_Gpu", bound=Gpu)


def choose_gpu(gpus: Sequence[_Gpu], target: str, arrays: Sequence[Array], owner_of: Callable[[int], int]) -> _Gpu:
    """The GPU that holds the device arrays; with none, the current one or else the first that runs the target."""
    owners = {_owner(owner_of, array): array for array in arrays if array.is_on_device and array.size_in_bytes}
    if len(owners) > 1:
        places = " and ".join(f"{array.label} on GPU {number}" for number, array in owners.items())
        raise LaunchError(f"the arrays are apart: {places}", fix="move them to one GPU")
    if owners:
        gpus = [gpu for gpu in gpus if gpu.ordinal in owners]
    elif len(gpus) > 1:
        gpus = sorted(gpus, key=lambda gpu: not gpu.is_current())
    for gpu in gpus:
        if gpu.runs(target):
            return gpu
    found = ", ".join(f"{gpu.name} is {gpu.chip}" for gpu in gpus) or "there is none"
    raise NoGpu(f"no GPU here runs {target}: {found}", fix='compile for the GPU at hand, or use device="sim"')


def _owner(owner_of: Callable[[int], int], array: Array) -> int:
    try:
        return int(owner_of(array.address))
    except DeviceError as error:
        problem = f"the driver knows no memory at {array.address:#x} ({error.problem})"
        fix = "pass an array whose memory is still allocated, on a GPU of the vendor that the kernel is for"
        raise LaunchError(problem, where=array.label, fix=fix) from None


class Functions(NamedTuple):
    """A driver's names for the functions whose arguments are the same in both."""

    get_function: str
    get_global: str
    allocate: str
    free: str
    upload: str
    download: str
    fill_words: str
    synchronize: str
    create_event: str
    record_event: str
    wait_for_event: str
    destroy_event: str


@dataclass(slots=True)
class Loaded:
    function: Any
    #: The address of each buffer that the module declares.
    records: dict[Buffer, Any]
    granted_shared_bytes: int = 0
    #: A module has one trap record and one print log, so launches that use them take turns.
    record_lock: threading.Lock = field(default_factory=threading.Lock)


class Launcher(ABC, Generic[_Gpu]):
    """One kernel, loaded once into each place that launches it."""

    FUNCTIONS: ClassVar[Functions]

    def __init__(self, text: str, entry: str, records: Sequence[Buffer], is_ours: bool) -> None:
        self._text, self._entry, self._records, self._is_ours = text, entry, records, is_ours
        self._loaded: dict[tuple[Driver, Hashable], Loaded] = {}

    @abstractmethod
    def _place(self, gpu: _Gpu, context: Any) -> Hashable:
        """Tells apart the places that each need their own copy of a module. `context` is what `Gpu.current` gave."""

    @abstractmethod
    def _load_module(self, gpu: _Gpu, place: Hashable) -> Any:
        """Also sees to its unloading."""

    @abstractmethod
    def _start(self, gpu: _Gpu, function: Any, call: Call, packed: bytes) -> None: ...

    def _grant_shared_memory(self, gpu: _Gpu, loaded: Loaded, size: int) -> None:
        """For a driver that must be asked first."""

    def _repeater(self, gpu: _Gpu, context: Any, function: Any, call: Call) -> Any:
        """`Record.prepare`, for a driver whose launches can be repeated."""

    def launch(self, gpu: _Gpu, call: Call) -> dict[Buffer, Words]:
        """Returns the module's records. With none, and only device arrays, it neither waits, allocates nor copies."""
        ask, names, stream = gpu.driver.call, self.FUNCTIONS, gpu.stream_handle(call.stream)
        records = {buffer: np.zeros(buffer.length or 0, np.uint32) for buffer in self._records}
        with gpu.current() as context, contextlib.ExitStack() as cleanup:
            loaded = self._load(gpu, context)
            self._grant_shared_memory(gpu, loaded, call.shared_bytes)
            named = (array.producer_stream for array in call.arrays if array.producer_stream is not None)
            producers = {gpu.stream_handle(each) for each in named if each != (call.stream or LEGACY_STREAM)}
            for producer in producers:
                self._order(gpu.driver, first=producer, then=stream)
            placed = self._upload(gpu.driver, call, stream, cleanup)
            if records:
                cleanup.enter_context(loaded.record_lock)
            for address in loaded.records.values():
                ask(names.fill_words, address, 0, _CLEARED_WORDS, stream)
            self._start(gpu, loaded.function, call, call.pack(placed))
            if placed or records:
                ask(names.synchronize, stream)  # a fault shows here, before any result is copied back
            elif producers:
                # The array interface asks for this: a producer may reuse the memory in its own stream's next work.
                for producer in producers:
                    self._order(gpu.driver, first=stream, then=producer)
            else:
                call.prepare = self._repeater(gpu, context, loaded.function, call)
            for array, address in placed.items():
                if array.is_written and array.size_in_bytes:
                    ask(names.download, array.start, address + array.start - array.address, array.end - array.start)
            for buffer, words in records.items():
                ask(names.download, words.ctypes.data, loaded.records[buffer], words.nbytes)
        return records

    def _load(self, gpu: _Gpu, context: Any) -> Loaded:
        ask, names, place = gpu.driver.call, self.FUNCTIONS, self._place(gpu, context)
        if (key := (gpu.driver, place)) not in self._loaded:
            module = self._load_module(gpu, place)
            function = ask(names.get_function, module, self._entry.encode())
            records = {each: ask(names.get_global, module, each.name.encode())[0] for each in self._records}
            self._loaded.setdefault(key, Loaded(function, records))
        return self._loaded[key]

    def _order(self, driver: Driver, *, first: int, then: int) -> None:
        names = self.FUNCTIONS
        event = driver.call(names.create_event, _EVENT_WITHOUT_TIMING)
        try:
            driver.call(names.record_event, event, first)
            driver.call(names.wait_for_event, then, event, 0)
        finally:
            release(driver, names.destroy_event, event)

    def _upload(self, driver: Driver, call: Call, stream: int, cleanup: contextlib.ExitStack) -> dict[Array, int]:
        """Outputs go up too, because the kernel may leave parts of them as they were."""
        names, placed = self.FUNCTIONS, {}
        for region in call.regions():
            size = region.end - region.start
            base = int(driver.call(names.allocate, max(size, 1)))
            cleanup.callback(release, driver, names.free, base)
            if size:
                driver.call(names.upload, base, region.start, size, stream)
            placed.update({array: base + array.address - region.start for array in region.arrays})
        return placed


def release(driver: Driver, name: str, *arguments: Any) -> None:
    """A call that tidies up. After a fault it fails too, and must not hide the first error."""
    with contextlib.suppress(DeviceError):
        driver.call(name, *arguments)
