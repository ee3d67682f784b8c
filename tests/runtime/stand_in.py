"""A stand-in for the module `cuda.bindings.driver`, whose GPUs are the PTX simulator.

It has the bindings' own enums and handle types, and NVIDIA's assembler for its JIT. Work waits in its stream until
something waits for it, so a missing synchronisation gives stale results, and a kernel's fault is reported late.
"""

import ctypes
import functools
import itertools
import math
from collections import deque
from dataclasses import dataclass

import numpy as np
from cuda.bindings import driver as real

from vyre_py.errors import AssemblyError, LaunchError, SimulationError
from vyre_py.runtime.assembler import assemble
from vyre_py.sim import ptx
from vyre_py.sim.memory import GlobalMemory
from vyre_py.targets import TARGETS

DEFAULT_SHARED_BYTES = 48 * 1024
LEGACY_STREAM = 1


def limits_of(chip):
    """A chip that is no target of ours is given sm_86's."""
    return TARGETS.get(chip, TARGETS["sm_86"])


class Failure(Exception):
    """Carries a status, without its `CUDA_ERROR_`."""


def require(condition, status="INVALID_VALUE"):
    if not condition:
        raise Failure(status)


def find(table, handle):
    require(int(handle) in table, "INVALID_HANDLE")
    return table[int(handle)]


class Event:
    """A place in a stream. Waiting for it does the work before that place, and none after it."""

    def __init__(self, queue):
        self._queue, self._is_reached = queue, False
        queue.append(lambda: setattr(self, "_is_reached", True))

    def wait(self):
        while not self._is_reached:
            self._queue.popleft()()


def entry_point(results=0, *, needs_context=True):
    """Records the call, and answers as the bindings do: a status, then each result or else None."""

    def decorate(method):
        @functools.wraps(method)
        def call(self, *arguments):
            name = method.__name__
            self.calls.append((name, *arguments))
            try:
                require(name not in self.failures, self.failures.get(name))
                require(self.is_initialised or name == "cuInit", "NOT_INITIALIZED")
                if needs_context:
                    require(self.stack, "INVALID_CONTEXT")
                    require(not self.stack[-1].fault, self.stack[-1].fault)
                answer = method(self, *arguments)
            except Failure as failure:
                return getattr(real.CUresult, f"CUDA_ERROR_{failure}"), *[None] * results
            return real.CUresult.CUDA_SUCCESS, *([answer][:results] if results < 2 else answer)

        return call

    return decorate


@dataclass(eq=False)
class Context:
    handle: int
    id: int
    ordinal: int
    #: A kernel's fault, which every later call reports.
    fault: str | None = None


@dataclass(eq=False)
class Module:
    context: Context
    syntax: ptx.Module
    program: ptx.Program


@dataclass(eq=False)
class Function:
    module: int
    entry: ptx.Entry
    max_dynamic_shared_bytes: int


@functools.cache
def jit_log(text, target):
    try:
        assemble(text, target)
    except AssemblyError as error:
        return error.problem.partition("\n")[2]
    return None


class StandIn:
    CUdevice_attribute, CUevent_flags = real.CUdevice_attribute, real.CUevent_flags
    CUfunction_attribute, CUjit_option = real.CUfunction_attribute, real.CUjit_option
    CUpointer_attribute, CUstream_flags = real.CUpointer_attribute, real.CUstream_flags
    CUcontext = real.CUcontext

    def __init__(self):
        #: Each GPU's architecture. A test may change it before the first call.
        self.gpus = ["sm_80"]
        #: A status for each function that is to fail.
        self.failures = {}
        #: Each call's name and arguments.
        self.calls = []
        self.is_initialised = False
        self.stack, self.contexts, self.primaries = [], {}, {}
        self.allocations, self.modules, self.functions, self.events = {}, {}, {}, {}
        self.streams = {LEGACY_STREAM: deque()}
        self._memory = GlobalMemory()
        self._handles = itertools.count(0x7F00_0000_1000, 0x100)

    def called(self, name):
        return [call[1:] for call in self.calls if call[0] == name]

    def _add(self, table, value):
        table[handle := next(self._handles)] = value
        return handle

    # Devices and contexts.

    @entry_point(needs_context=False)
    def cuInit(self, flags):
        require(self.gpus, "NO_DEVICE")
        self.is_initialised = True

    @entry_point(1, needs_context=False)
    def cuDeviceGetCount(self):
        return len(self.gpus)

    @entry_point(1, needs_context=False)
    def cuDeviceGet(self, ordinal):
        require(ordinal in range(len(self.gpus)), "INVALID_DEVICE")
        return real.CUdevice(ordinal)

    @entry_point(1, needs_context=False)
    def cuDeviceGetName(self, length, device):
        return f"Stand-in {int(device)}\0".encode().ljust(length)

    @entry_point(1, needs_context=False)
    def cuDeviceGetAttribute(self, attribute, device):
        target = self.gpus[int(device)]
        return {
            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": int(target[3:-1]),
            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": int(target[-1]),
            "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": limits_of(target).max_shared_bytes,
        }[attribute.name]

    def _new_context(self, device):
        handle = next(self._handles)
        self.contexts[handle] = Context(handle, handle // 0x100, int(device))
        return self.contexts[handle]

    def _context(self, handle):
        assert int(handle) in self.contexts, "any use of a destroyed context is undefined"
        return self.contexts[int(handle)]

    @entry_point(1, needs_context=False)
    def cuDevicePrimaryCtxRetain(self, device):
        if int(device) not in self.primaries:
            self.primaries[int(device)] = self._new_context(device)
        return real.CUcontext(self.primaries[int(device)].handle)

    @entry_point(1, needs_context=False)
    def cuCtxCreate(self, parameters, flags, device):
        self.stack.append(self._new_context(device))
        return real.CUcontext(self.stack[-1].handle)

    @entry_point(needs_context=False)
    def cuCtxDestroy(self, handle):
        context = self.contexts.pop(int(handle))
        self.stack = [each for each in self.stack if each is not context]
        self.modules = {key: module for key, module in self.modules.items() if module.context is not context}

    @entry_point(1, needs_context=False)
    def cuCtxGetCurrent(self):
        return real.CUcontext(self.stack[-1].handle if self.stack else 0)

    @entry_point(1)
    def cuCtxGetDevice(self):
        return real.CUdevice(self.stack[-1].ordinal)

    @entry_point(1, needs_context=False)
    def cuCtxGetId(self, handle):
        require(int(handle) or self.stack, "INVALID_CONTEXT")
        return (self._context(handle) if int(handle) else self.stack[-1]).id

    @entry_point(needs_context=False)
    def cuCtxPushCurrent(self, handle):
        self.stack.append(self._context(handle))

    @entry_point(1, needs_context=False)
    def cuCtxPopCurrent(self):
        require(self.stack, "INVALID_CONTEXT")
        return real.CUcontext(self.stack.pop().handle)

    # Streams and events. Every stream that is created is non-blocking.

    def _queue(self, stream):
        return find(self.streams, int(stream) or LEGACY_STREAM)

    def _drain(self, *queues):
        for queue in queues:
            while queue:
                queue.popleft()()

    def _wait(self, *queues):
        self._drain(*queues)
        require(not self.stack[-1].fault, self.stack[-1].fault)

    @entry_point(1)
    def cuStreamCreate(self, flags):
        return real.CUstream(self._add(self.streams, deque()))

    @entry_point()
    def cuStreamDestroy(self, stream):
        self._drain(self._queue(stream))
        del self.streams[int(stream)]

    @entry_point()
    def cuStreamSynchronize(self, stream):
        self._wait(self._queue(stream))

    @entry_point(1)
    def cuEventCreate(self, flags):
        return real.CUevent(self._add(self.events, Event(deque())))

    @entry_point()
    def cuEventRecord(self, event, stream):
        find(self.events, event)
        self.events[int(event)] = Event(self._queue(stream))

    @entry_point()
    def cuStreamWaitEvent(self, stream, event, flags):
        self._queue(stream).append(find(self.events, event).wait)

    @entry_point(needs_context=False)
    def cuEventDestroy(self, event):
        find(self.events, event)
        del self.events[int(event)]

    # Memory. The host's is given by its address.

    def _bytes(self, address, size):
        try:
            return self._memory.view(int(address), size)
        except LaunchError:
            raise Failure("INVALID_VALUE") from None

    @entry_point(1)
    def cuMemAlloc(self, size):
        require(size > 0)
        address = self._memory.map(np.full(size, 0xCD, np.uint8), "an allocation")
        self.allocations[address] = size, self.stack[-1].ordinal
        return real.CUdeviceptr(address)

    @entry_point(needs_context=False)
    def cuMemFree(self, address):
        """Unlike the driver's, it works after a fault too, so that a test can see whether it was called."""
        require(self.stack, "INVALID_CONTEXT")
        require(int(address) in self.allocations)
        self._drain(*self.streams.values())
        self._memory.unmap(int(address))
        del self.allocations[int(address)]

    @entry_point(1, needs_context=False)
    def cuPointerGetAttribute(self, attribute, address):
        assert attribute is real.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        for base, (size, ordinal) in self.allocations.items():
            if base <= int(address) < base + size:
                return ordinal
        raise Failure("INVALID_VALUE")

    @entry_point()
    def cuMemcpyHtoDAsync(self, destination, source, size, stream):
        staged = np.frombuffer(ctypes.string_at(source, size), np.uint8)
        self._queue(stream).append(functools.partial(np.copyto, self._bytes(destination, size), staged))

    @entry_point()
    def cuMemcpyDtoH(self, destination, source, size):
        self._wait(self.streams[LEGACY_STREAM])
        ctypes.memmove(destination, self._bytes(source, size).ctypes.data, size)

    @entry_point()
    def cuMemsetD32Async(self, destination, value, count, stream):
        self._queue(stream).append(functools.partial(self._bytes(destination, 4 * count).view(np.uint32).fill, value))

    # Modules and launches.

    def _module(self, handle):
        module = find(self.modules, handle)
        require(module.context is self.stack[-1], "INVALID_HANDLE")
        return module

    @entry_point(1)
    def cuModuleLoadDataEx(self, image, count, options, values):
        assert image.endswith(b"\0"), "the driver reads up to a NUL"
        text, given = image[:-1].decode(), {options[at].name: values[at] for at in range(count)}
        if log := jit_log(text, self.gpus[self.stack[-1].ordinal]):
            if size := given.get("CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES"):
                message = log.encode()[: size - 1] + b"\0"
                memoryview(given["CU_JIT_ERROR_LOG_BUFFER"])[: len(message)] = message
            raise Failure("INVALID_PTX")
        syntax = ptx.parse(text)
        return real.CUmodule(self._add(self.modules, Module(self.stack[-1], syntax, ptx.Program(syntax, self._memory))))

    @entry_point()
    def cuModuleUnload(self, handle):
        self._module(handle)
        self._drain(*self.streams.values())
        del self.modules[int(handle)]

    @entry_point(1)
    def cuModuleGetFunction(self, handle, name):
        entry = self._module(handle).syntax.entries.get(name.decode())
        require(entry, "NOT_FOUND")
        function = Function(int(handle), entry, DEFAULT_SHARED_BYTES - entry.static_shared_bytes)
        return real.CUfunction(self._add(self.functions, function))

    @entry_point(2)
    def cuModuleGetGlobal(self, handle, name):
        module = self._module(handle)
        variable = module.syntax.variables.get(name.decode())
        require(variable, "NOT_FOUND")
        return real.CUdeviceptr(module.program.address_of(variable.name)), variable.size

    @entry_point(1)
    def cuFuncGetAttribute(self, attribute, handle):
        assert attribute is real.CUfunction_attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
        return find(self.functions, handle).entry.static_shared_bytes

    @entry_point()
    def cuFuncSetAttribute(self, handle, attribute, value):
        assert attribute is real.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        function, target = find(self.functions, handle), limits_of(self.gpus[self.stack[-1].ordinal])
        require(function.entry.static_shared_bytes + value <= target.max_shared_bytes)
        function.max_dynamic_shared_bytes = value

    @entry_point()
    def cuLaunchKernel(self, handle, gx, gy, gz, bx, by, bz, shared_bytes, stream, parameters, extra):
        function, grid, block = find(self.functions, handle), (gx, gy, gz), (bx, by, bz)
        module, entry = self._module(function.module), function.entry
        require(min(*grid, *block) > 0 and gx < 2**31 and max(gy, gz) < 2**16 and bz <= 64)
        require(math.prod(block) <= (entry.max_threads or 1024) and entry.required_block in (None, block))
        require(shared_bytes <= function.max_dynamic_shared_bytes)
        require((parameters or not entry.params) and not extra)
        # As in the driver, the sizes and offsets come from the kernel, and the values are copied now.
        pointers, packed = (ctypes.c_void_p * len(entry.params)).from_address(parameters), b""
        for param, pointer in zip(entry.params, pointers, strict=True):
            packed = packed.ljust(param.offset, b"\0") + ctypes.string_at(pointer, param.size)

        def run():
            try:
                module.program.run(entry.name, packed, grid=grid, block=block, shared_bytes=shared_bytes)
            except SimulationError as error:
                module.context.fault = "ILLEGAL_ADDRESS" if error.kind == "out-of-bounds" else "LAUNCH_FAILED"

        self._queue(stream).append(run)
