"""y = a * x + y."""

import vyre_py as vy


def saxpy():
    kernel = vy.KernelBuilder("saxpy", block=256, profile="native")
    a = kernel.scalar("a", vy.f32)
    x = kernel.buffer("x", vy.f32, access="read")
    y = kernel.buffer("y", vy.f32)
    n = kernel.scalar("n", vy.u32)
    i = kernel.global_id()
    with kernel.if_(i < n):
        y[i] = kernel.fma(a, x[i], y[i])
    return kernel.descriptor()
