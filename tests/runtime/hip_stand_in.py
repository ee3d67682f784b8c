"""A stand-in for libamdhip64, whose GPUs are the AMDGCN simulator.

Its functions are C function pointers, made from the prototypes that HIP documents. It reads chips, symbols and
arguments from the code object, as the runtime does. Work waits in its stream until something waits for it.
"""

import ctypes
import functools
import itertools
import math
import re
import struct
from collections import deque
from dataclasses import dataclass

import numpy as np

from vyre_py.errors import LaunchError, SimulationError
from vyre_py.runtime.code_object import kernels_of
from vyre_py.sim import amdgcn
from vyre_py.sim.memory import GlobalMemory
from vyre_py.targets import TARGETS

from .stand_in import Event, Failure, require

_DOCUMENTED = """
hipError_t hipInit(unsigned int flags)
hipError_t hipGetLastError()
const char* hipGetErrorName(hipError_t error)
hipError_t hipGetDeviceCount(int* count)
hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_tR0600* prop, int deviceId)
hipError_t hipGetDevice(int* deviceId)
hipError_t hipSetDevice(int deviceId)
hipError_t hipDeviceSynchronize()
hipError_t hipPointerGetAttribute(void* data, hipPointer_attribute attribute, hipDeviceptr_t ptr)
hipError_t hipMalloc(void** ptr, size_t size)
hipError_t hipFree(void* ptr)
hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t dst, void* src, size_t sizeBytes, hipStream_t stream)
hipError_t hipMemcpyDtoH(void* dst, hipDeviceptr_t src, size_t sizeBytes)
hipError_t hipMemsetD32Async(hipDeviceptr_t dst, int value, size_t count, hipStream_t stream)
hipError_t hipStreamSynchronize(hipStream_t stream)
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned int flags)
hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned int flags)
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream)
hipError_t hipEventDestroy(hipEvent_t event)
hipError_t hipModuleLoadData(hipModule_t* module, const void* image)
hipError_t hipModuleUnload(hipModule_t module)
hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* kname)
hipError_t hipModuleGetGlobal(hipDeviceptr_t* dptr, size_t* bytes, hipModule_t hmod, const char* name)
hipError_t hipModuleLaunchKernel(hipFunction_t f, unsigned int gridDimX, unsigned int gridDimY, \
    unsigned int gridDimZ, unsigned int blockDimX, unsigned int blockDimY, unsigned int blockDimZ, \
    unsigned int sharedMemBytes, hipStream_t stream, void** kernelParams, void** extra)
"""
_NUMBERS = {
    **dict.fromkeys(("int", "hipError_t", "hipPointer_attribute"), ctypes.c_int),
    "unsigned int": ctypes.c_uint,
    "size_t": ctypes.c_size_t,
}
#: Each function's result, then its parameters. Whatever is not a number is a pointer.
PROTOTYPES = {
    name: [_NUMBERS.get(kind.strip(), ctypes.c_void_p) for kind in (result, *re.findall(r"([^,]+) \w+(?=,|$)", listed))]
    for result, name, listed in re.findall(r"(.+) (\w+)\((.*)\)", _DOCUMENTED)
}
_STATUSES = {
    "InvalidValue": 1,
    "OutOfMemory": 2,
    "InvalidConfiguration": 9,
    "NoDevice": 100,
    "InvalidDevice": 101,
    "NoBinaryForGpu": 209,
    "InvalidHandle": 400,
    "NotFound": 500,
    "IllegalAddress": 700,
    "LaunchFailure": 719,
    "Unknown": 999,
}
_STATUS_NAMES = {code: ctypes.create_string_buffer(f"hipError{name}".encode()) for name, code in _STATUSES.items()}
#: EF_AMDGPU_MACH, in the low byte of a code object's flags.
_MACHINES = {0x3F: "gfx90a", 0x4C: "gfx942", 0x4F: "gfx950", 0x41: "gfx1100", 0x4E: "gfx1201"}
_PROPERTIES_BYTES, _ARCH_NAME_OFFSET = 1472, 1160
_SHT_DYNSYM, _STT_OBJECT = 11, 1


def _put(kind, address, value):
    require(address, "InvalidValue")
    kind.from_address(address).value = value


def _find(table, handle):
    require(handle in table, "InvalidHandle")
    return table[handle]


def _read_image(address):
    """There is no size, so it is taken from the section table, which comes last."""
    assert ctypes.string_at(address, 4) == b"\x7fELF"
    table, size, count = struct.unpack_from("<Q10xHH", ctypes.string_at(address, 64), 40)
    return ctypes.string_at(address, table + size * count)


def _exported_objects(image):
    """The size of each, by its name."""
    table, size, count = struct.unpack_from("<Q10xHH", image, 40)
    sections = [struct.unpack_from("<4xI16xQQI", image, table + size * at) for at in range(count)]
    ((_, start, length, names),) = (section for section in sections if section[0] == _SHT_DYNSYM)
    return {
        image[sections[names][1] + name :].partition(b"\0")[0].decode(): size
        for name, info, size in struct.iter_unpack("<IB11xQ", image[start : start + length])
        if info & 15 == _STT_OBJECT
    }


@dataclass(eq=False)
class Module:
    ordinal: int
    #: Where the caller's image is, and what it held.
    address: int
    image: bytes
    syntax: amdgcn.Module
    program: object


class HipStandIn:
    def __init__(self, texts):
        """`texts` has the source of each code object, for the simulator."""
        #: Each GPU's gcnArchName. A test may change it before the first call.
        self.gpus = ["gfx942:sramecc+:xnack-"]
        #: A status for each function that is to fail, and the functions that the library lacks.
        self.failures, self.missing = {}, set()
        #: Each call's name and arguments.
        self.calls = []
        #: What went wrong inside a call, where ctypes lets no exception out.
        self.defects = []
        self.current, self.last_error, self.fault = 0, 0, None
        self.allocations, self.modules, self.functions, self.events = {}, {}, {}, {}
        #: The GPU and the pending work of each. A GPU's default stream is under its own key.
        self._streams = {}
        self._texts, self._callbacks = texts, {}
        self._memory = GlobalMemory()
        self._handles = itertools.count(0x7F00_0000_1000, 0x100)

    def __getitem__(self, name):
        """As a CDLL does, it gives a function that knows nothing of its own types."""
        if name in self.missing or name not in PROTOTYPES:
            raise AttributeError(f"undefined symbol: {name}")
        callback = ctypes.CFUNCTYPE(*PROTOTYPES[name])(functools.partial(self._enter, name))
        callback = self._callbacks.setdefault(name, callback)
        return ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.cast(callback, ctypes.c_void_p).value)

    def _enter(self, name, *arguments):
        arguments = [argument or 0 for argument in arguments]
        self.calls.append((name, *arguments))
        try:
            require(name not in self.failures, self.failures.get(name))
            require(self.gpus or "Error" in name, "NoDevice")
            return getattr(self, name)(*arguments) or 0
        except Failure as failure:
            self.last_error = _STATUSES[str(failure)]
            return self.last_error
        except BaseException as defect:
            self.defects.append(defect)
            return _STATUSES["Unknown"]

    def called(self, name):
        return [call[1:] for call in self.calls if call[0] == name]

    def _add(self, table, value):
        table[handle := next(self._handles)] = value
        return handle

    # Errors and devices.

    def hipInit(self, flags):
        require(flags == 0, "InvalidValue")

    def hipGetLastError(self):
        status, self.last_error = self.last_error, 0
        return status

    def hipGetErrorName(self, status):
        return ctypes.addressof(_STATUS_NAMES[status])

    def hipGetDeviceCount(self, count):
        _put(ctypes.c_int, count, len(self.gpus))

    def hipGetDevicePropertiesR0600(self, properties, ordinal):
        require(ordinal in range(len(self.gpus)), "InvalidDevice")
        ctypes.memset(properties, 0xCD, _PROPERTIES_BYTES)
        _put(ctypes.c_char * 256, properties, f"Stand-in {ordinal}".encode())
        _put(ctypes.c_char * 256, properties + _ARCH_NAME_OFFSET, self.gpus[ordinal].encode())

    def hipGetDevice(self, ordinal):
        _put(ctypes.c_int, ordinal, self.current)

    def hipSetDevice(self, ordinal):
        require(ordinal in range(len(self.gpus)), "InvalidDevice")
        self.current = ordinal

    # Streams and events. Every stream that is created is non-blocking.

    def new_stream(self):
        return self._add(self._streams, (self.current, deque()))

    def _stream(self, handle):
        default = ("default", self.current)
        self._streams.setdefault(default, (self.current, deque()))
        return _find(self._streams, handle or default)

    def _drain(self, *queues):
        for queue in queues:
            while queue:
                queue.popleft()()

    def hipStreamSynchronize(self, stream):
        self._drain(self._stream(stream)[1])
        require(not self.fault, self.fault)

    def hipDeviceSynchronize(self):
        self._drain(*(queue for ordinal, queue in self._streams.values() if ordinal == self.current))

    def hipEventCreateWithFlags(self, event, flags):
        require(flags in (0, 1, 2), "InvalidValue")
        _put(ctypes.c_void_p, event, self._add(self.events, Event(deque())))

    def hipEventRecord(self, event, stream):
        _find(self.events, event)
        self.events[event] = Event(self._stream(stream)[1])

    def hipStreamWaitEvent(self, stream, event, flags):
        require(flags == 0, "InvalidValue")
        self._stream(stream)[1].append(_find(self.events, event).wait)

    def hipEventDestroy(self, event):
        _find(self.events, event)
        del self.events[event]

    # Memory.

    def _bytes(self, address, size):
        try:
            return self._memory.view(address, size)
        except LaunchError:
            raise Failure("InvalidValue") from None

    def hipMalloc(self, result, size):
        address = self._memory.map(np.full(size, 0xCD, np.uint8), "an allocation")
        self.allocations[address] = size, self.current
        _put(ctypes.c_void_p, result, address)

    def hipFree(self, address):
        require(address in self.allocations, "InvalidValue")
        self.hipDeviceSynchronize()
        self._memory.unmap(address)
        del self.allocations[address]

    def hipPointerGetAttribute(self, data, attribute, address):
        assert attribute == 9, "HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL"
        owners = [ordinal for base, (size, ordinal) in self.allocations.items() if base <= address < base + size]
        require(owners, "InvalidValue")
        _put(ctypes.c_int, data, owners[0])

    def hipMemcpyHtoDAsync(self, destination, source, size, stream):
        """The host's memory is read as late as may be."""
        target = self._bytes(destination, size)
        self._stream(stream)[1].append(lambda: ctypes.memmove(target.ctypes.data, source, size))

    def hipMemcpyDtoH(self, destination, source, size):
        self.hipStreamSynchronize(0)
        ctypes.memmove(destination, self._bytes(source, size).ctypes.data, size)

    def hipMemsetD32Async(self, destination, value, count, stream):
        words = self._bytes(destination, 4 * count).view(np.int32)
        self._stream(stream)[1].append(functools.partial(words.fill, value))

    # Modules and launches.

    def _module(self, handle):
        module = _find(self.modules, handle)
        assert module.ordinal == self.current, "a module belongs to the GPU that was current when it was loaded"
        assert _read_image(module.address) == module.image, "the image must outlive the module"
        return module

    def hipModuleLoadData(self, result, address):
        image = _read_image(address)
        assert struct.unpack_from("<HH", image, 16) == (3, 224), "a shared object for EM_AMDGPU"
        require(_MACHINES[image[48]] == self.gpus[self.current].partition(":")[0], "NoBinaryForGpu")
        syntax = amdgcn.parse(self._texts[image])
        module = Module(self.current, address, image, syntax, amdgcn.Program(syntax, self._memory))
        _put(ctypes.c_void_p, result, self._add(self.modules, module))

    def hipModuleUnload(self, handle):
        ordinal = self._module(handle).ordinal
        assert not any(queue for owner, queue in self._streams.values() if owner == ordinal), (
            "its kernel may be running"
        )
        del self.modules[handle]

    def hipModuleGetFunction(self, result, handle, name):
        image, name = self._module(handle).image, ctypes.string_at(name).decode()
        found = [kernel for kernel in kernels_of(image) if kernel[".name"] == name]
        require(found and _exported_objects(image).get(found[0][".symbol"]) == 64, "NotFound")
        _put(ctypes.c_void_p, result, self._add(self.functions, (handle, found[0])))

    def hipModuleGetGlobal(self, result, size, handle, name):
        module, name = self._module(handle), ctypes.string_at(name).decode()
        require(_exported_objects(module.image).get(name), "NotFound")
        _put(ctypes.c_void_p, result, module.program.address_of(name))
        _put(ctypes.c_size_t, size, _exported_objects(module.image)[name])

    def hipModuleLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared_bytes, stream, parameters, extra):
        handle, kernel = _find(self.functions, function)
        module, grid, block = self._module(handle), (gx, gy, gz), (bx, by, bz)
        ordinal, queue = self._stream(stream)
        require(ordinal == module.ordinal, "InvalidHandle")
        require(min(*grid, *block) > 0 and gx < 2**31 and max(gy, gz) <= 2**16, "InvalidValue")
        require(max(gx * bx, gy * by, gz * bz) < 2**32, "InvalidConfiguration")
        require(math.prod(block) <= kernel[".max_flat_workgroup_size"], "LaunchFailure")
        room = TARGETS[module.syntax.target].max_shared_bytes - kernel[".group_segment_fixed_size"]
        require(shared_bytes <= room and extra and not parameters, "InvalidValue")
        pointer_key, buffer, size_key, size, end = (ctypes.c_void_p * 5).from_address(extra)
        require((pointer_key, size_key, end) == (1, 2, 3), "InvalidValue")
        # As in the runtime, the arguments that the metadata lists are copied one by one, and now.
        given, packed = ctypes.string_at(buffer, ctypes.c_size_t.from_address(size).value), b""
        for argument in kernel.get(".args", ()):
            if not argument[".value_kind"].startswith("hidden_"):
                value = given[argument[".offset"] :][: argument[".size"]]
                assert len(value) == argument[".size"], "the argument buffer is too short"
                packed = packed.ljust(argument[".offset"], b"\xcd") + value

        def run():
            try:
                module.program.run(kernel[".name"], packed, grid=grid, block=block, shared_bytes=shared_bytes)
            except SimulationError as error:
                self.fault = "IllegalAddress" if error.kind == "out-of-bounds" else "LaunchFailure"

        queue.append(run)
