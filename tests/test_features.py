import numpy as np
import pytest

from jaxtest import features


def test_polynomials_span_the_powers_degree_by_degree():
    rows = features.polynomial(12, 4)
    for degree in range(1, 5):
        powers = np.vander(np.arange(12.0), degree + 1)
        assert np.linalg.lstsq(powers, rows[degree - 1])[1] < 1e-20
        assert np.linalg.lstsq(powers[:, 1:], rows[degree - 1])[1] == pytest.approx(12)


def test_polynomials_stay_orthonormal_up_to_a_full_basis():
    rows = np.vstack([np.ones(200), features.polynomial(200, 199)])
    np.testing.assert_allclose(rows @ rows.T / 200, np.eye(200), atol=1e-13)


def test_degrees_past_the_alphabet_add_nothing():
    assert features.polynomial(3, 5).shape == (5, 3)
    assert not features.polynomial(3, 5)[2:].any()
    assert not features.polynomial(1, 2).any()


def test_fourier_rows_are_the_parts_of_the_discrete_transform():
    transform = np.fft.fft(np.eye(7))[1:3]
    np.testing.assert_allclose(features.fourier(7, 2)[0::2], transform.real, atol=1e-15)
    np.testing.assert_allclose(features.fourier(7, 2)[1::2], -transform.imag, atol=1e-15)


def test_a_sine_that_vanishes_is_exactly_zero():
    assert not features.fourier(6, 3)[-1].any()


def test_indicators_take_any_labels():
    expected = [[0, 1, 0, 0], [1, 0, 0, 1], [0, 0, 1, 0]]
    np.testing.assert_array_equal(features.indicators([5, -1, 9, 5]), expected)
    np.testing.assert_array_equal(features.indicators(["b", "a", "c", "b"]), expected)


def test_log_ratios_allow_shared_zeros():
    got = features.log_ratios([0.5, 0.5, 0], [0.25, 0.75, 0])
    np.testing.assert_allclose(got, [[np.log(0.5), np.log(1.5), 0]])


@pytest.mark.parametrize(
    ("build", "args", "message"),
    [
        (features.polynomial, (5, 0), "degree must be at least 1"),
        (features.polynomial, (5, 1.5), "degree must be a whole number"),
        (features.polynomial, (5, 10**9), "the limit is"),
        (features.polynomial, (10**6, 1000), "the limit is"),
        (features.fourier, (0, 1), "size must be at least 1"),
        (features.indicators, (np.arange(10**6),), "the limit is"),
        (features.indicators, ([[0, 1], [2]],), "one cell label for each symbol"),
        (features.indicators, ([[0, 1], [2, 3]],), "one cell label for each symbol"),
        (features.log_ratios, ([0.5, 0.5], [[1, 0]]), r"alternatives\[0\] is 0 at symbol 1"),
        (features.log_ratios, ([0.5, 0.5], [[0.2, 0.3, 0.5]]), r"shape \[m, 2\]"),
        (features.log_ratios, ([0.5, 0.5], [[0.5, 0.5], [1, 2]]), r"alternatives\[1\] must sum to 1"),
    ],
)
def test_bad_input_is_named(build, args, message):
    with pytest.raises(ValueError, match=message):
        build(*args)
