"""Small PTX kernels around the lines under test."""

import numpy as np
import pytest

from tests.sim.peer_cases import launch
from vyre_py.errors import SimulationError

HEADER = ".version 8.1\n.target sm_90\n.address_size 64\n"
_REGISTERS = {1: ".b8", 2: ".b16", 4: ".b32", 8: ".b64"}


def kernel(body, buffers=1, module=""):
    """`%t` numbers a thread in its workgroup and `%i` in the grid. `%inN` points at buffer N, `%atN` at word `%i`."""
    params = ", ".join(f".param .u64 buffer{n}" for n in range(buffers))
    pointers = "".join(
        f"ld.param.u64 %in{n}, [buffer{n}]; mad.wide.u32 %at{n}, %i, 4, %in{n}; " for n in range(buffers)
    )
    return f"""{HEADER}{module}
.visible .entry test({params}) {{
.reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<32>, %t, %i, %group, %s, %mine; .reg .b64 %rd<8>, %in<8>, %at<8>;
.shared .align 16 .b8 tile[4096];
mov.u32 %t, %tid.x; mov.u32 %group, %ctaid.x; mov.u32 %i, %ntid.x; mad.lo.u32 %i, %i, %group, %t;
mov.u32 %s, tile; mad.lo.u32 %mine, %t, 4, %s; {pointers}
{body}
ret;
}}
"""


def run(body, *buffers, threads=32, groups=1, module="", **options):
    return launch(kernel(body, len(buffers), module), *buffers, block=(threads, 1, 1), grid=(groups, 1, 1), **options)


def results(body, *inputs, threads=32, groups=1, **options):
    """What each thread leaves in `%r0`. The inputs are buffers 1 and up."""
    out = np.zeros(threads * groups, np.uint32)
    run(f"{body}\nst.global.u32 [%at0], %r0;", out, *inputs, threads=threads, groups=groups, **options)
    return out.tolist()


def fault(body, *inputs, **options):
    with pytest.raises(SimulationError) as caught:
        results(body, *inputs, **options)
    return caught.value


def evaluate(instruction, result, *operands, **options):
    """`instruction` on arrays of operands, named a, b, c and e, that leaves d. A bool is a predicate."""
    result, count = np.dtype(result), len(operands[0])
    out = np.zeros(count, result)
    lines = [f"setp.ge.u32 %p0, %i, {count}; @%p0 ret;"]
    for n, (name, array) in enumerate([("d", out), *zip("abce", operands, strict=False)]):
        bits = _REGISTERS[array.itemsize]
        lines.append(f".reg {'.pred' if array.dtype == bool else bits} {name};")
        lines.append(f"mad.wide.u32 %at{n}, %i, {array.itemsize}, %in{n};")
        if n and array.dtype == bool:
            lines.append(f"ld.global.u8 %r1, [%at{n}]; setp.ne.u32 {name}, %r1, 0;")
        elif n:
            lines.append(f"ld.global{bits} {name}, [%at{n}];")
    if " " not in instruction:
        instruction += f" d, {', '.join('abce'[: len(operands)])};"
    store = f"st.global{_REGISTERS[result.itemsize]} [%at0], d;"
    lines += [instruction, "selp.u32 %r0, 1, 0, d; st.global.u8 [%at0], %r0;" if result.kind == "b" else store]
    run("\n".join(lines), out, *map(np.ascontiguousarray, operands), threads=256, groups=-(-count // 256), **options)
    return out
