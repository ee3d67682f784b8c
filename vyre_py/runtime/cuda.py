"""Loads and launches PTX on an NVIDIA GPU."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import DeviceError, LaunchError
from .arrays import LEGACY_STREAM, Array
from .calls import Call
from .driver import Driver, NoGpu, get_driver

__all__ = ["Gpu", "Launcher", "NoGpu", "all_gpus", "find_gpu"]

#: A kernel must ask before it may use more shared memory than this.
_DEFAULT_SHARED_BYTES = 48 * 1024
_LOG_BYTES = 16 * 1024
_TRAP_WORDS = 4


@dataclass(frozen=True, eq=False)
class Gpu:
    driver: Driver
    ordinal: int
    handle: Any
    name: str
    #: 90 for compute capability 9.0.
    sm: int
    #: For one workgroup. A later chip may have less than the one that a kernel was compiled for.
    max_shared_bytes: int

    def runs(self, target: str) -> bool:
        """PTX runs on its own architecture and all later ones, unless a letter ties it to one."""
        parts = re.fullmatch(r"sm_(\d+)([a-z]?)", target)
        if not parts or self.sm < (sm := int(parts[1])):
            return False
        return {"": True, "f": self.sm // 10 == sm // 10}.get(parts[2], self.sm == sm)

    @functools.cached_property
    def _primary_context(self) -> Any:
        # The one that frameworks use. It is retained for the life of the process, as theirs is.
        return self.driver.call("cuDevicePrimaryCtxRetain", self.handle)

    @contextlib.contextmanager
    def current(self) -> Iterator[Any]:
        """Works in the caller's context if it is on this GPU, and leaves the caller's choice as it was."""
        call = self.driver.call
        context = call("cuCtxGetCurrent")
        if int(context) and int(call("cuCtxGetDevice")) == int(self.handle):
            yield context
            return
        call("cuCtxPushCurrent", self._primary_context)
        try:
            yield self._primary_context
        finally:
            self.driver.api.cuCtxPopCurrent()


@functools.cache
def _gpus_of(driver: Driver) -> list[Gpu]:
    def attribute(handle: Any, name: str) -> int:
        code = getattr(driver.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(driver.call("cuDeviceGetAttribute", code, handle))

    gpus = []
    for ordinal in range(driver.call("cuDeviceGetCount")):
        handle = driver.call("cuDeviceGet", ordinal)
        name = driver.call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode()
        sm = attribute(handle, "COMPUTE_CAPABILITY_MAJOR") * 10 + attribute(handle, "COMPUTE_CAPABILITY_MINOR")
        gpus.append(Gpu(driver, ordinal, handle, name, sm, attribute(handle, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")))
    return gpus


def all_gpus() -> list[Gpu]:
    return _gpus_of(get_driver())


def find_gpu(target: str, arrays: Sequence[Array] = ()) -> Gpu:
    """The GPU that holds the device arrays; with none, the current one or else the first that runs the target."""
    driver, candidates = get_driver(), all_gpus()
    owners = {_owner(driver, array): array for array in arrays if array.is_on_device and array.size_in_bytes}
    if len(owners) > 1:
        places = " and ".join(f"{array.label} on GPU {number}" for number, array in owners.items())
        raise LaunchError(f"the arrays are apart: {places}", fix="move them to one GPU")
    if owners:
        candidates = [gpu for gpu in candidates if gpu.ordinal in owners]
    elif int(driver.call("cuCtxGetCurrent")):
        current = int(driver.call("cuCtxGetDevice"))
        candidates = sorted(candidates, key=lambda gpu: int(gpu.handle) != current)
    for gpu in candidates:
        if gpu.runs(target):
            return gpu
    found = ", ".join(f"{gpu.name} is sm_{gpu.sm}" for gpu in candidates) or "there is none"
    raise NoGpu(f"no GPU here runs {target}: {found}", fix='compile for the GPU at hand, or use device="sim"')


def _owner(driver: Driver, array: Array) -> int:
    ordinal = driver.api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    try:
        return int(driver.call("cuPointerGetAttribute", ordinal, array.address))
    except DeviceError as error:
        problem = f"the driver knows no memory at {array.address:#x} ({error.problem})"
        raise LaunchError(problem, where=array.label, fix="pass an array whose memory is still allocated") from None


@dataclass(slots=True)
class _Loaded:
    function: Any
    trap_record: Any
    granted_shared_bytes: int = 0
    #: A module has one trap record, so launches that use it take turns.
    trap_lock: threading.Lock = field(default_factory=threading.Lock)


class Launcher:
    """One kernel, loaded once into each context that launches it."""

    def __init__(self, text: str, entry: str, trap_symbol: str | None) -> None:
        self._text, self._entry, self._trap_symbol = text, entry, trap_symbol
        self._loaded: dict[tuple[Driver, int], _Loaded] = {}

    def launch(self, gpu: Gpu, call: Call) -> list[int] | None:
        """Returns the trap record. With only device arrays and no record, it neither waits, allocates nor copies."""
        driver, stream, record = gpu.driver, call.stream, None
        with gpu.current() as context, contextlib.ExitStack() as cleanup:
            loaded = self._load(gpu, context)
            _grant_shared_memory(gpu, loaded, call.shared_bytes)
            for producer in {array.producer_stream for array in call.arrays} - {None, stream or LEGACY_STREAM}:
                _wait_for(driver, producer, stream)
            placed = _upload(driver, call, cleanup)
            if self._trap_symbol:
                cleanup.enter_context(loaded.trap_lock)
                driver.call("cuMemsetD32Async", loaded.trap_record, 0, _TRAP_WORDS, stream)
            _start(driver, loaded.function, call, call.pack(placed))
            if placed or self._trap_symbol:
                driver.call("cuStreamSynchronize", stream)  # a fault shows here, before any result is copied back
            for array, address in placed.items():
                if array.is_written and array.size_in_bytes:
                    driver.call(
                        "cuMemcpyDtoH", array.start, address + array.start - array.address, array.end - array.start
                    )
            if self._trap_symbol:
                words = (ctypes.c_uint32 * _TRAP_WORDS)()
                driver.call("cuMemcpyDtoH", ctypes.addressof(words), loaded.trap_record, ctypes.sizeof(words))
                record = list(words)
        return record

    def _load(self, gpu: Gpu, context: Any) -> _Loaded:
        driver = gpu.driver
        # A context's handle can be reused after it is destroyed; its id cannot.
        key = driver, int(driver.call("cuCtxGetId", context))
        if key not in self._loaded:
            log, option = bytearray(_LOG_BYTES), driver.api.CUjit_option
            options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
            image = self._text.encode() + b"\0"
            module = driver.call("cuModuleLoadDataEx", image, len(options), options, [log, len(log)], log=log)
            weakref.finalize(self, _unload, gpu, key[1], module).atexit = False
            function = driver.call("cuModuleGetFunction", module, self._entry.encode())
            record = self._trap_symbol and driver.call("cuModuleGetGlobal", module, self._trap_symbol.encode())[0]
            self._loaded.setdefault(key, _Loaded(function, record))
        return self._loaded[key]


def _unload(gpu: Gpu, context_id: int, module: Any) -> None:
    """Runs when a kernel is collected, so it must not raise.

    Any use of a destroyed context's handle is undefined, so a module in a private context that is not current is
    left to go with that context.
    """
    with contextlib.suppress(DeviceError), gpu.current() as context:
        if int(gpu.driver.call("cuCtxGetId", context)) == context_id:
            gpu.driver.call("cuModuleUnload", module)


def _grant_shared_memory(gpu: Gpu, loaded: _Loaded, size: int) -> None:
    if size <= loaded.granted_shared_bytes:
        return
    call, attributes = gpu.driver.call, gpu.driver.api.CUfunction_attribute
    total = size + call("cuFuncGetAttribute", attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, loaded.function)
    if total > gpu.max_shared_bytes:
        problem = f"the kernel needs {total} bytes of shared memory, and {gpu.name} has {gpu.max_shared_bytes}"
        raise DeviceError(problem, fix='use less, or use device="sim"')
    if total > _DEFAULT_SHARED_BYTES:
        call("cuFuncSetAttribute", loaded.function, attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, size)
    loaded.granted_shared_bytes = size


def _wait_for(driver: Driver, producer: int | None, stream: int) -> None:
    event = driver.call("cuEventCreate", int(driver.api.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    try:
        driver.call("cuEventRecord", event, producer)
        driver.call("cuStreamWaitEvent", stream, event, 0)
    finally:
        driver.api.cuEventDestroy(event)


def _upload(driver: Driver, call: Call, cleanup: contextlib.ExitStack) -> dict[Array, int]:
    """Outputs go up too, because the kernel may leave parts of them as they were."""
    placed = {}
    for region in call.regions():
        size = region.end - region.start
        base = int(driver.call("cuMemAlloc", max(size, 1)))
        cleanup.callback(driver.api.cuMemFree, base)
        if size:
            driver.call("cuMemcpyHtoDAsync", base, region.start, size, call.stream)
        placed.update({array: base + array.address - region.start for array in region.arrays})
    return placed


def _start(driver: Driver, function: Any, call: Call, packed: bytes) -> None:
    block = ctypes.create_string_buffer(packed)
    pointers = (ctypes.c_void_p * len(call.offsets))(*(ctypes.addressof(block) + offset for offset in call.offsets))
    parameters = ctypes.addressof(pointers) if call.offsets else 0
    driver.call("cuLaunchKernel", function, *call.grid, *call.block, call.shared_bytes, call.stream, parameters, 0)
