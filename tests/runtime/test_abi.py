"""A host that knows only a kernel's code and ABI JSON, and calls the driver as a C++ program would."""

import ctypes
import json
import math
from dataclasses import replace

import numpy as np
import pytest
from cuda.bindings.driver import CUfunction_attribute
from numpy.testing import assert_array_equal

import vyre_py as vy
from vyre_py.cli import main

from . import kernels
from .device_arrays import DeviceArray

C_TYPES = {"U32": np.uint32, "I32": np.int32, "F32": np.float32}


class CudaHost:
    SUFFIX, UNLOAD = "text", "cuModuleUnload"

    def __init__(self, owner, code, abi):
        self._owner, self._abi = owner, abi
        self.module = owner.call("cuModuleLoadDataEx", code + b"\0", 0, [], [])

    def start(self, function, sizes, packed):
        limit = CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self._owner.call("cuFuncSetAttribute", function, limit, self._abi["dynamic_shared_bytes"])
        addresses = [ctypes.addressof(packed) + each["offset"] for each in self._abi["parameters"]]
        pointers = (ctypes.c_void_p * len(addresses))(*addresses)
        self._owner.call("cuLaunchKernel", function, *sizes, 0, ctypes.addressof(pointers), 0)


class HipHost:
    SUFFIX, UNLOAD = "bin", "hipModuleUnload"

    def __init__(self, owner, code, abi):
        self._owner = owner
        self.module = owner.call("hipModuleLoadData", code)

    def start(self, function, sizes, packed):
        size = ctypes.c_size_t(len(packed))
        extra = (ctypes.c_void_p * 5)(1, ctypes.addressof(packed), 2, ctypes.addressof(size), 3)
        self._owner.call("hipModuleLaunchKernel", function, *sizes, 0, None, extra)


HOSTS = {"cuda": CudaHost, "hip": HipHost}


def host_launch(owner, code, abi, values, grid=None):
    """`values` go by name. Returns the written buffers, and the trap record if it was raised."""
    assert abi["format_version"] == 1
    host, names, parameters = HOSTS[owner.DEVICE](owner, code, abi), owner.FUNCTIONS, abi["parameters"]
    function = owner.call(names.get_function, host.module, abi["entry"].encode())

    def length(position):
        return parameters[position]["element_count"] or len(values[parameters[position]["name"]])

    if table := abi["params_buf"]:
        words = np.zeros(table["word_count"], np.uint32)
        for word in table["words"]:
            if word["holds"] == "length":
                words[word["index"]] = length(word["parameter"])
            else:
                words[word["index"]] = element_count = max([1, *map(length, word["default_longest_of"])])
        grid = math.ceil(element_count / abi["block"][0])

    packed, written = (ctypes.c_char * abi["parameter_bytes"])(), {}
    for parameter in parameters:
        name, kind, offset = parameter["name"], parameter["kind"], parameter["offset"]
        value = words if kind == "params_buf" else np.array(values[name], C_TYPES[parameter["type"]])
        if kind != "scalar":
            array = owner.upload(value, DeviceArray)
            value = np.uint64(array.address)
            if kind == "buffer" and parameter["access"] != "read":
                written[name] = array
        packed[offset : offset + parameter["size"]] = value.tobytes()

    if trap := abi["trap"]:
        address, _ = owner.call(names.get_global, host.module, trap["symbol"].encode())
        owner.call(names.fill_words, address, 0, len(trap["words"]), 0)
    host.start(function, (grid, 1, 1, *abi["block"], abi["dynamic_shared_bytes"]), packed)
    results, raised = {name: owner.download(array) for name, array in written.items()}, None
    if trap:
        found = owner.download(DeviceArray(address, len(trap["words"]), np.uint32))
        record = dict(zip(trap["words"], found.tolist(), strict=True))
        if record.pop("raised"):
            raised = record | {"tag": trap["tags"][record["tag"] - 1]}
    owner.call(host.UNLOAD, host.module)
    return results, raised


@pytest.fixture
def build(tmp_path, owner):
    def build(descriptor):
        source, abi = tmp_path / "k.json", tmp_path / "k.abi.json"
        source.write_text(descriptor.to_json())
        for command, output in (("emit", "k.text"), ("build", "k.bin")):
            assert main([command, str(source), "-t", kernels.TARGET, "-o", str(tmp_path / output)]) == 0
        return (tmp_path / f"k.{HOSTS[owner.DEVICE].SUFFIX}").read_bytes(), json.loads(abi.read_text())

    return build


def gather():
    """Its slots are 0, 2 and 3, and only the first has a declared length."""
    kernel = vy.KernelBuilder("gather", block=32)
    table = kernel.buffer("table", vy.f32, 5, access="read")
    kernel.buffer("gap", vy.u32)
    indices, out = kernel.buffer("indices", vy.i32, access="read"), kernel.buffer("the result", vy.f32)
    index = indices[kernel.global_id()]
    with kernel.if_(index < 0):
        kernel.trap("negative", 1)
    with kernel.if_(index >= 5):
        kernel.trap("past the end", vy.u32(index))
    out[kernel.global_id()] = table[vy.u32(index)] + vy.f32(indices.length)
    descriptor = kernel.descriptor()
    kept = [binding for binding in descriptor.bindings.slots if binding.name != "gap"]
    return replace(descriptor, bindings=vy.BindingLayout(kept))


@pytest.mark.parametrize("traps", [False, True])
def test_a_vyre_kernel(owner, build, traps):
    code, abi = build(gather())
    assert [word["index"] for word in abi["params_buf"]["words"]] == [0, 1, 3, 4]
    table, indices = np.arange(5) * 1.5, np.arange(50) % 5
    expected = table[np.pad(indices, (0, 20))] + 50
    if traps:
        indices[41], expected[41] = 9, -1
    results, raised = host_launch(owner, code, abi, {"table": table, "indices": indices, "the result": [-1] * 70})
    assert_array_equal(results.pop("the result"), expected)
    assert not results
    assert raised == ({"tag": "past the end", "address": 9, "invocation": 41} if traps else None)


def test_a_native_kernel_with_over_48_kib_of_shared_memory(owner, build):
    code, abi = build(kernels.reverse().descriptor())
    assert abi["dynamic_shared_bytes"] == {"cuda": 65536, "hip": 0}[owner.DEVICE]
    results, _ = host_launch(owner, code, abi, {"bias": 7, "x": np.arange(64)}, grid=1)
    assert_array_equal(results["x"], np.arange(64)[::-1] + 7)
