import numba
import numpy as np
import pytest

from driftwell.models.auto.softmax import exp, log, softmax
from driftwell.models.core import simd
from driftwell.models.core.simd import WIDTH, load, store

RNG = np.random.default_rng(1)


def test_lanes_compute_what_numpy_does():
    @numba.njit
    def compute(numbers, integers, out):
        a, b = load(numbers, 0), load(numbers, 3)
        store(out, 0, (2 - a * b) / (abs(b) + 1))
        store(out, 16, simd.where((a < b) & (a > -0.5), min(a, 0.1), max(b, a)))
        store(out, 32, simd.rotated(a))
        store(out, 48, simd.as_floats(simd.trailing_zeros(load(integers, 0) | 64) + simd.lane_numbers()))
        return simd.total(a), simd.largest(a), simd.smallest(load(integers, 0)), simd.count(a <= b), a[5]

    numbers, integers = RNG.normal(size=19).astype("f4"), RNG.integers(-99, 99, WIDTH, np.int32)
    results = compute(numbers, integers, out := np.empty((4, WIDTH), "f4"))
    a, b, bits = numbers[:16], numbers[3:], integers | 64
    expected = [
        (2 - a * b) / (abs(b) + 1),
        np.where((a < b) & (a > -0.5), np.minimum(a, 0.1), np.maximum(a, b)),
        np.roll(a, -1),
        np.log2(bits & -bits) + np.arange(WIDTH),
    ]
    np.testing.assert_allclose(out, expected, rtol=1e-6)
    np.testing.assert_allclose(results, [a.sum(), a.max(), integers.min(), (a <= b).sum(), a[5]], rtol=1e-5)


def test_pairs_are_added_side_by_side_and_then_unzipped():
    @numba.njit
    def compute(pairs, out):
        simd.add_pair(pairs, 30, (np.float32(100), np.float32(200)))
        firsts, seconds = simd.unzipped(load(pairs, 0), load(pairs, WIDTH))
        store(out, 0, firsts)
        store(out, WIDTH, seconds)

    compute(np.arange(32, dtype="f4"), out := np.empty((2, WIDTH), "f4"))
    assert out.tolist() == [[*range(0, 30, 2), 130], [*range(1, 31, 2), 231]]


@pytest.mark.parametrize("index", [-1, 5])
def test_a_bounds_check_covers_every_lane(index):
    read = numba.njit(boundscheck=True)(lambda numbers, index: simd.total(load(numbers, index)))
    assert read(np.ones(20), 4) == WIDTH
    with pytest.raises(IndexError):
        read(np.ones(20), index)


def test_exp_log_and_softmax_are_close_to_numpys():
    @numba.njit
    def compute(scores, powers, logarithms):
        for first in range(0, len(scores), WIDTH):
            store(powers, first, exp(load(scores, first)))
            store(logarithms, first, log(load(powers, first)))
        softmax(scores, 37)

    scores = RNG.uniform(-8, 2, 48).astype("f4")
    compute(probabilities := scores.copy(), powers := np.empty_like(scores), logarithms := np.empty_like(scores))
    np.testing.assert_allclose(powers, np.exp(scores), rtol=1e-3)
    np.testing.assert_allclose(logarithms, np.log(powers), atol=1e-4)
    np.testing.assert_allclose(probabilities, [*np.exp(scores[:37]) / np.exp(scores[:37]).sum(), *[0] * 11], rtol=1e-3)
