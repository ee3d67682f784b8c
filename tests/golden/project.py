"""A user's project, for the tests of both fronts."""

KERNELS = """
import vyre_py as vy

def scale(factor):
    k = vy.KernelBuilder("scale", block=32, profile="native")
    x = k.buffer("x", vy.u32)
    x[k.global_id()] *= factor
    return k

KERNELS = {"triple": scale(3), "fivefold": lambda: scale(5)}
"""


def snapshot(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
