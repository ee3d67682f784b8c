"""Causal attention, written once over tiles, for an NVIDIA and an AMD target."""

from pathlib import Path

import numpy as np

import vyre_py as vy
from vyre_py import tile

DEPTH = 64
Queries, Keys = (tile.Tensor.of(vy.f16, "heads", length, DEPTH) for length in ("queries", "keys"))


@tile.program
def attention(q: Queries, k: Keys, v: Keys, out: Queries):
    head, rows = tile.grid(q.shape[0], (q.shape[1], 64))
    out[head, rows] = tile.attention(q[head, rows], k[head], v[head], causal_from=rows.start)


def reference(q, k, v):
    scores = q.astype(float) @ k.astype(float).mT / DEPTH**0.5
    weights = np.exp(scores) * np.tri(*scores.shape[1:])
    return weights / weights.sum(-1, keepdims=True) @ v


def main(heads=2, length=150):
    q, k, v = np.random.default_rng(0).standard_normal((3, heads, length, DEPTH)).astype(np.float16)
    for target, suffix in (("sm_80", "ptx"), ("gfx942", "amdgcn")):
        out = np.empty_like(q)
        kernel = attention.compile(q, k, v, out, target=target)
        path = Path(f"build/attention.{target}.{suffix}")
        path.parent.mkdir(exist_ok=True)
        path.write_text(kernel.text)
        print(f"wrote {path}: {kernel.stats.instructions} instructions")

        result = attention.launch(q, k, v, out, target=target)
        np.testing.assert_allclose(out, reference(q, k, v), rtol=1e-3, atol=1e-3)
        device = "the simulator, on the CPU" if result.device == "sim" else "a GPU"
        print(f"{heads} heads of {length} x {DEPTH} match NumPy; it ran on device {result.device!r}: {device}")


if __name__ == "__main__":
    main()
