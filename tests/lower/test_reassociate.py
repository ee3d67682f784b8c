"""Only `reassoc` changes the order of a sum."""

import functools
import operator

import numpy as np
import pytest

import vyre_py as vy
from tests.kernels import count


def folded(terms, flags, target, combine=operator.add):
    k = vy.KernelBuilder("fold", block=1, profile="native")
    x, out = k.buffer("x", vy.f32, access="read", noalias=True), k.buffer("out", vy.f32)
    with k.fastmath(*flags):
        out[0] = functools.reduce(combine, [x[n] for n in range(len(terms))])
    kernel, result = vy.compile(k, target), np.zeros(1, np.float32)
    kernel.launch(np.array(terms, np.float32), result, grid=1)
    return result[0], kernel


@pytest.mark.parametrize("target", ["sm_80", "gfx942", "gfx1100"])
def test_a_sum_keeps_its_order_under_contract_and_loses_it_under_fast(target):
    terms = [2.0**24] + [1.0] * 16  # one at a time, each 1 is rounded away
    assert folded(terms, ["contract"], target)[0] == 2**24
    assert folded(terms, ["contract", "nnan", "ninf", "nsz", "arcp", "afn"], target)[0] == 2**24
    assert folded(terms, ["fast"], target)[0] == folded(terms, ["reassoc"], target)[0] == 2**24 + 16


@pytest.mark.parametrize("length", [2, 3, 4, 5, 8, 9, 14])
@pytest.mark.parametrize("combine", [operator.add, operator.mul, lambda total, term: term + total])
def test_each_term_counts_once(combine, length):
    terms = [2.0**n for n in range(length)]
    total, kernel = folded(terms, ["reassoc"], "sm_80", combine)
    assert total == functools.reduce(combine, terms)
    assert count(kernel, ("add.rn", "mul.rn")) == length - 1


def test_a_partial_sum_that_is_read_keeps_its_value():
    k = vy.KernelBuilder("scan", block=1, profile="native")
    x = k.buffer("x", vy.f32)
    with k.fastmath("fast"):
        total = x[0]
        for n in range(1, 12):
            total += x[n]
            if n in (4, 11):
                x[n] = total
    vy.compile(k).launch(data := np.arange(12, dtype=np.float32), grid=1)
    assert (data[4], data[11]) == (10, 66)


@pytest.mark.parametrize("length", [3, 4, 9, 14])
def test_each_product_of_a_contracted_sum_counts_once(length):
    @vy.kernel(block=1, fastmath="fast")
    def kernel(x: vy.Buffer[vy.f32]):
        x[0] = sum((x[n] * x[n] if n % 3 else x[n] for n in range(1, length)), x[0])

    terms = [2.0 ** (n // 2) for n in range(length)]
    kernel.launch(x := np.float32(terms), grid=1)
    assert x[0] == sum(each * each if n % 3 else each for n, each in enumerate(terms))
    assert count(kernel.compile("sm_80"), ("add.rn", "fma.rn")) == length - 1
