"""Theory against closed forms, high-precision sums, general optimisers and brute-force enumeration."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from jaxtest import theory

P0, P1 = np.array([0.5, 0.3, 0.15, 0.05]), np.array([0.1, 0.25, 0.2, 0.45])
PAIRS = [
    (P0, P1),
    (np.array([0.6, 0.3, 0.1, 0.0]), P1),
    (P0, np.array([0.1, 0.3, 0.6, 0.0])),
    (np.array([0.7, 0.2, 0.1, 0.0, 0.0]), np.array([0.1, 0.6, 0.0, 0.3, 0.0])),
]


def kl(p, q):
    return special.rel_entr(p, q).sum(-1)


def jensen_shannon(a, b, ratio):
    mixture = (ratio * a + b) / (1 + ratio)
    return ratio * kl(a, mixture) + kl(b, mixture)


def renyi(p, q, order):
    return np.log(np.sum(p**order * q ** (1 - order))) / (order - 1)


def minimum(objective, slack, starts):
    """The least objective over laws with the supports of `starts` and slack >= 0, by a general optimiser."""
    support = np.array(starts) > 0

    def laws(z):
        logits = np.full(support.shape, -np.inf)
        logits[support] = z
        return special.softmax(logits, axis=1)

    found = optimize.minimize(
        lambda z: objective(*laws(z)),
        np.log(np.array(starts)[support]),
        constraints={"type": "ineq", "fun": lambda z: slack(*laws(z))},
        method="SLSQP",
        options={"ftol": 1e-13, "maxiter": 500},
    )
    return found.fun if np.all(slack(*laws(found.x)) > -1e-8) else np.inf


def types(n, p):
    """Every type of n samples, and its probability under p."""
    counts = np.array([(*c, n - sum(c)) for c in itertools.product(range(n + 1), repeat=len(p) - 1) if sum(c) <= n])
    return counts / n, stats.multinomial.pmf(counts, n, p)


def mean_and_variance(values, weights):
    mean = np.sum(weights * values)
    return mean, np.sum(weights * (values - mean) ** 2)


@pytest.mark.parametrize(("p0", "p1"), PAIRS)
@pytest.mark.parametrize("threshold", [0.12, 0.4])
def test_hoeffding_exponent_is_the_constrained_minimum(p0, p1, threshold):
    expected = minimum(lambda q: kl(q, p1), lambda q: threshold - kl(q, p0), [p0 * (p1 > 0)])
    assert_allclose(theory.hoeffding_exponent(p0, p1, threshold), expected, rtol=1e-6)


def test_hoeffding_exponent_at_its_ends():
    got = theory.hoeffding_exponent(P0, P1, [-np.inf, -1e-9, 0, kl(P1, P0) + 1e-12, np.inf])
    assert_allclose(got, [np.inf, np.inf, kl(P0, P1), 0, 0], rtol=1e-12)
    # A miss needs a sample free of the symbol that p0 lacks, however high the threshold.
    assert_allclose(theory.hoeffding_exponent([1, 0], [0.25, 0.75], [0, 9, np.inf]), math.log(4))
    # Every sample from p1 is log 2 away from p0.
    assert theory.hoeffding_exponent([0.5, 0.5], [1, 0], [0.69, 0.7]).tolist() == [np.inf, 0]


@pytest.mark.parametrize(("p0", "p1"), [*PAIRS, (np.array([0.5, 0.5]), np.array([1.0, 0.0]))])
def test_chernoff_information_is_the_best_exponent_on_a_grid(p0, p1):
    common, s = p0 * p1 > 0, np.linspace(0, 1, 20001)[:, None]
    expected = -np.log((p0[common] ** (1 - s) * p1[common] ** s).sum(1)).min()
    assert_allclose(theory.chernoff_information(p0, p1), expected, rtol=1e-8)


@pytest.mark.parametrize(("p0", "p1"), PAIRS)
@pytest.mark.parametrize("ratio", [0.3, 4.0])
def test_gutman_exponent_is_the_constrained_minimum(p0, p1, ratio):
    threshold = 0.3 * jensen_shannon(p0, p1, ratio)
    expected = minimum(
        lambda a, b: ratio * kl(a, p0) + kl(b, p1), lambda a, b: threshold - jensen_shannon(a, b, ratio), [p0, p1]
    )
    got = theory.gutman_exponent(p0, p1, ratio, [-1, 0, threshold, 3.34 * threshold, np.inf])
    assert_allclose(got, [np.inf, renyi(p0, p1, ratio / (1 + ratio)), expected, 0, 0], rtol=1e-6)


def test_gutman_exponent_becomes_hoeffdings_with_endless_training():
    thresholds = [0.0, 0.05, 0.5]
    assert_allclose(
        theory.gutman_exponent(P0, P1, 1e9, thresholds), theory.hoeffding_exponent(P0, P1, thresholds), 1e-7
    )


@pytest.mark.parametrize(("p0", "p1"), PAIRS)
def test_min_training_ratio_inverts_the_limit_of_the_statistic(p0, p1):
    ratios = np.array([1e-6, 0.3, 1, 500])
    assert_allclose(theory.min_training_ratio(p0, p1, [jensen_shannon(p0, p1, k) for k in ratios]), ratios, rtol=1e-7)
    assert theory.min_training_ratio(p0, p1, [-1, 0, kl(p1, p0) * 1.001]).tolist() == [0, 0, np.inf]


def test_equal_laws_disjoint_laws_and_one_symbol():
    for p in (P0, [1.0]):
        assert theory.hoeffding_exponent(p, p, 0) == theory.gutman_exponent(p, p, 2, 0) == 0
        assert theory.stein_second_order(p, p, 10, 0.05) == theory.gutman_second_order(p, p, 2, 10, 0.05) == 0
        assert_allclose(theory.chernoff_information(p, p), 0, atol=1e-30)
        assert theory.min_training_ratio(p, p, 0.1) == np.inf
    apart = [1, 0], [0, 1]
    assert theory.hoeffding_exponent(*apart, 5) == theory.chernoff_information(*apart) == np.inf
    assert theory.stein_exponent(*apart) == theory.stein_second_order(*apart, 10, 0.05) == np.inf
    assert theory.gutman_exponent(*apart, 1, [1.38, 1.39]).tolist() == [np.inf, 0]  # the statistic is 2 log 2
    assert theory.hoeffding_moments(*apart, 10)[1] == (np.inf, np.inf)


def test_close_laws_lose_nothing_to_cancellation():
    # For laws this close every divergence is a multiple of the squared distance in Fisher's metric.
    gap = 2.0**-24
    p0, p1, d = [0.5, 0.5], [0.5 + gap, 0.5 - gap], 2 * gap**2
    assert_allclose(theory.stein_exponent(p0, p1), d, rtol=1e-6)
    assert_allclose(theory.hoeffding_exponent(p0, p1, d / 4), d / 4, rtol=1e-6)
    assert_allclose(theory.chernoff_information(p0, p1), d / 4, rtol=1e-6)
    assert_allclose(theory.gutman_exponent(p0, p1, 1, [0, d / 8]), [d / 2, d / 8], rtol=1e-6)
    assert_allclose(theory.min_training_ratio(p0, p1, 0.75 * d), 3, rtol=1e-6)


def test_probabilities_of_1e_300():
    p0, p1 = np.array([1, 1e-300]), np.array([1e-300, 1])
    assert_allclose(theory.chernoff_information(p0, p1), -math.log(2e-150))
    assert_allclose(theory.hoeffding_exponent(p0, p1, -math.log(2e-150)), -math.log(2e-150))
    assert_allclose(theory.gutman_exponent(p0, p1, 1, 0), -2 * math.log(2e-150))


@pytest.mark.parametrize(("distance", "threshold"), [(0.05, 0.01), (0.5, 0.1), (1.3, 0.9), (2.5, 0.02)])
def test_worst_case_exponent_is_the_minimum_over_all_alternatives(distance, threshold):
    rng = np.random.default_rng(0)
    starts = [0.8 * corner + 0.2 * P0 for corner in np.eye(4)] + list(rng.dirichlet(np.ones(4), 4))
    expected = min(
        minimum(kl, lambda q, p1: np.array([threshold - kl(q, P0), kl(p1, P0) - distance]), [P0, start])
        for start in starts
    )
    assert_allclose(theory.worst_case_exponent(P0, distance, threshold), expected, rtol=1e-5)


def test_worst_case_exponent_grows_with_the_rarest_mass():
    mass = np.geomspace(1e-200, 0.5, 60) ** np.linspace(1, 0.02, 60) / 2
    distance = np.geomspace(1e-4, 20, 12)[:, None, None]
    exponent = theory.worst_case_exponent(
        np.stack([mass, 1 - mass], -1), distance, distance * np.array([0, 0.1, 0.5, 0.99])[:, None]
    )
    assert np.all(exponent > 0)
    assert np.all(exponent[..., 1:] >= exponent[..., :-1])


def test_worst_case_exponent_at_its_ends():
    assert theory.worst_case_exponent(P0, [0.1, 3.0], 0.1).tolist() == [0, np.inf]  # no law is 3 away from P0
    assert theory.worst_case_exponent([0.5, 0.5, 0], 0.5, 0.1) == 0
    assert theory.worst_case_exponent([1.0], 0.5, 0.1) == np.inf


@pytest.mark.parametrize(
    ("p0", "features", "expected"),
    [
        (P0, [0, 1, 2, 3], 1),
        (P0, [[0.1] * 4, [0] * 4], 0),
        (P0, np.empty((0, 4)), 0),
        (P0, np.eye(4, dtype=bool), 3),
        ([0.5, 0.5, 0, 0], np.eye(4), 1),
        (P0, [[0.1, 0.7, 0.2, 1.3], [1000.3, 1002.1, 1000.6, 1003.9]], 1),
        (P0, np.float32([[0.1, 0.7, 0.2, 1.3], [1000.3, 1002.1, 1000.6, 1003.9]]), 1),
        (P0, [[1e12, 1e12 + 1, 1e12 + 2, 1e12 + 3], [0, 1e-30, 0, 0]], 2),
        (P0, [[0, 1, 2, 3], [0, 1, 2 + 1e-9, 3]], 2),
        ([1 - 2e-300, 1e-300, 1e-300], np.eye(3), 2),
        (np.full(100, 0.01), np.arange(100.0) ** np.arange(13)[:, None], 12),
        (np.full(10**5, 1e-5), [[1, 0], [0, 1], [0.3, 0.7]] @ np.random.default_rng(0).normal(size=(2, 10**5)), 2),
    ],
)
def test_degrees_of_freedom(p0, features, expected):
    assert theory.degrees_of_freedom(p0, features) == expected


def test_chi2_with_two_degrees_is_exponential():
    levels = np.array([0.5, 0.05, 1e-200])
    assert_allclose(theory.chi2_threshold(levels, 40, 2), -np.log(levels) / 40)
    assert_allclose(theory.chi2_false_alarm([-np.inf, 0.1, np.inf], 40, 2), [1, math.exp(-4), 0])


def test_hoeffding_moments_match_enumeration():
    p0, p1, n = [0.5, 0.3, 0.2], [0.2, 0.3, 0.5], 400
    for p, limit, moments in zip((p0, p1), (0, kl(p1, p0)), theory.hoeffding_moments(p0, p1, n), strict=True):
        q, weights = types(n, p)
        mean, variance = mean_and_variance(kl(q, p0), weights)
        assert_allclose([moments.mean - limit, moments.variance], [mean - limit, variance], rtol=0.01)


def test_gutman_moments_and_second_order_match_enumeration():
    p0, p1, n = np.array([0.8, 0.2]), np.array([0.4, 0.6]), 600
    training, training_weights = types(2 * n, p0)
    for p, moments in zip((p0, p1), theory.gutman_moments(p0, p1, 2, n), strict=True):
        q, weights = types(n, p)
        values, weights = jensen_shannon(training[:, None], q, 2), np.outer(training_weights, weights)
        (mean, variance), limit = mean_and_variance(values, weights), jensen_shannon(p0, p, 2)
        assert_allclose([moments.mean - limit, moments.variance], [mean - limit, variance], rtol=0.01)
    threshold = theory.gutman_second_order(p0, p1, 2, n, 0.3)
    assert_allclose([weights[values < threshold].sum(), theory.normal_miss(threshold, moments)], 0.3, atol=0.015)


def test_mismatched_moments_count_the_features():
    features = np.array([[0.0, 1, 2, 3], [1, 1, 1, 1]])
    p1 = special.softmax(np.log(P0) + 0.7 * features[0])
    null, alternative = theory.mismatched_moments(P0, p1, 100, features)
    assert_allclose(null, [1 / 200, 1 / 20000])
    assert_allclose(alternative, [kl(p1, P0) + 1 / 200, 0.49 * mean_and_variance(features[0], p1)[1] / 100 + 1 / 20000])
    with pytest.raises(ValueError, match="combination of the features"):
        theory.mismatched_moments(P0, P1, 100, features)


def test_stein_second_order_on_two_symbols():
    divergence, deviation = 0.8 * math.log(2) - 0.2 * math.log(3), 0.4 * math.log(6)
    got = theory.stein_second_order([0.8, 0.2, 0], [0.4, 0.6, 0], 100, stats.norm.cdf([-1, 0]))
    assert_allclose(got, [divergence - deviation / 10, divergence])


def summed_threshold(level, size, *sample_sizes):
    """Guo and Richardson's bound, with G summed term by term in high precision."""

    def g(tilt, n):
        term = total = mpmath.mpf(1)
        for j in range(n):
            term *= tilt * (1 - j / n) * (j + size - 1) / (j + 1)
            total += term
        return total

    def threshold(tilt):
        return (sum(float(mpmath.log(g(tilt, n))) for n in sample_sizes) - math.log(level)) / (tilt * sample_sizes[0])

    found = optimize.minimize_scalar(threshold, bounds=(1e-6, 1), options={"xatol": 1e-8})
    return min(found.fun, threshold(1.0))


@pytest.mark.parametrize(
    ("level", "n", "size"),
    [(0.05, 1, 2), (0.05, 7, 1), (0.9, 30, 3), (1e-100, 400, 2), (0.01, 5, 10**6), (0.05, 300, 50)],
)
def test_finite_sample_thresholds_match_the_sum(level, n, size):
    assert_allclose(theory.finite_sample_threshold(level, n, size), summed_threshold(level, size, n), rtol=1e-9)
    got = theory.gutman_finite_sample_threshold(level, n, 11, size)
    assert_allclose(got, summed_threshold(level, size, n, 11), rtol=1e-9)


def test_finite_sample_threshold_at_huge_n_is_the_gamma_bound():
    # G tends to (1 - λ)^(1 - k), so t solves t - a - a log(t / a) = -log level with a = k - 1.
    expected = optimize.brentq(lambda t: t - 9 - 9 * math.log(t / 9) + math.log(0.05), 9, 99)
    assert_allclose(theory.finite_sample_threshold(0.05, 1e9, 10) * 1e9, expected, rtol=1e-7)
    assert 1e6 < theory.finite_sample_threshold(0.05, 1e9, 1e6) * 1e9 < 1.01e6


@pytest.mark.parametrize("p0", [[0.5, 0.5], [0.97, 0.03], [0.2, 0.3, 0.5]])
def test_bounds_on_the_false_alarm_hold_exactly(p0):
    (q, weights), (training, training_weights) = types(24, p0), types(12, p0)
    gutman, both = jensen_shannon(training[:, None], q, 0.5), np.outer(training_weights, weights)
    for level in (0.5, 0.01):
        assert weights[kl(q, p0) >= theory.finite_sample_threshold(level, 24, len(p0))].sum() <= level
        assert both[gutman >= theory.gutman_finite_sample_threshold(level, 24, 12, len(p0))].sum() <= level


def test_lemma_3_1():
    got = theory.gutman_false_alarm_bound([-np.inf, 0.01, 0.5, np.inf], 99, 9, 2)
    assert_allclose(got, [1, 1, 1e6 * math.exp(-49.5), 0])


def test_variation_bounds_are_near_the_best_radius_and_hold():
    n, n_train = 1000, 2000
    bounds = theory.variation_bounds(0.19, 0.4, n, n_train, 2)
    gaps = np.abs(np.arange(n + 1) / n - np.arange(n_train + 1)[:, None] / n_train)
    for gap, bound, p, wrong in zip((0.19, 0.21), bounds, (0.5, 0.1), (gaps >= 0.19, gaps < 0.19), strict=True):
        s = np.linspace(0, gap, 10001)
        best = np.min(
            math.comb(n_train + 2, 2) * np.exp(-2 * n_train * s**2)
            + math.comb(n + 2, 2) * np.exp(-2 * n * (gap - s) ** 2)
        )
        assert best <= bound <= 2 * best
        assert stats.binom.pmf(range(n_train + 1), n_train, 0.5) @ wrong @ stats.binom.pmf(range(n + 1), n, p) <= bound
    assert theory.variation_bounds([0.3, 0.4, np.inf], 0.3, n, n_train, 2).miss.tolist() == [1, 1, 1]
    assert theory.variation_bounds([-np.inf, 0], 0.3, n, n_train, 2).false_alarm.tolist() == [1, 1]


@pytest.mark.parametrize(
    "function",
    [
        lambda p, size, level: theory.hoeffding_exponent(p, P1, level / size),
        lambda p, size, level: theory.gutman_exponent(p, P1, size, level),
        lambda p, size, level: theory.min_training_ratio(p, P1, level * size),
        lambda p, size, level: theory.worst_case_exponent(p, size / 10, level),
        lambda p, size, level: theory.stein_second_order(p, P1, size, level),
        lambda p, size, level: theory.gutman_second_order(p, P1, size, 100, level),
        lambda p, size, level: theory.gutman_moments(p, P1, level, size)[1].variance,
        lambda p, size, level: theory.gutman_finite_sample_threshold(level, size, 100 * p[..., 0], 3),
        lambda p, size, level: theory.variation_bounds(level, p[..., 0], 3000 * size, 9000, 2).miss,
    ],
)
def test_laws_sizes_and_thresholds_broadcast(function):
    laws, sizes, levels = np.array([P0, P1[::-1]]), np.array([2, 7]), np.array([0.05, 0.2])
    got = function(laws[:, None, None], sizes[:, None], levels)
    expected = [function(*each) for each in itertools.product(laws, sizes, levels)]
    assert all(isinstance(each, np.float64) for each in expected)
    assert got.shape == (2, 2, 2)
    assert_allclose(got.ravel(), expected, rtol=1e-10)


def test_a_large_alphabet_is_solved_in_several_blocks():
    # Splitting every symbol into equal parts changes no exponent.
    wide0, wide1 = np.repeat(P0, 10**4) / 10**4, np.repeat(P1, 10**4) / 10**4
    thresholds = [0.01, 0.1, 0.3]
    assert_allclose(theory.hoeffding_exponent(wide0, wide1, thresholds), theory.hoeffding_exponent(P0, P1, thresholds))
    assert theory.hoeffding_exponent(P0, P1, []).shape == (0,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.hoeffding_exponent([0.5, 0.6], [0.5, 0.5], 0.1), "p0"),
        (lambda: theory.chernoff_information(P0, [P1, -P1]), "p1"),
        (lambda: theory.stein_exponent(P0, [0.5, 0.5]), "same length, got 4 and 2"),
        (lambda: theory.hoeffding_exponent(P0, P1, [0.1, np.nan]), "threshold must be a number, got nan"),
        (lambda: theory.gutman_exponent(P0, P1, 0, 0.1), "ratio must be positive"),
        (lambda: theory.chi2_threshold(5, 100, 3), "false_alarm must be a probability"),
        (lambda: theory.chi2_threshold("5%", 100, 3), "false_alarm must be"),
        (lambda: theory.chi2_threshold(0.05, 0, 3), "n must be finite and at least 1"),
        (lambda: theory.chi2_threshold(0.05, 100, 0), "dof must be positive"),
        (lambda: theory.finite_sample_threshold(0.05, 100, 2.5), "alphabet_size must be a whole number"),
        (lambda: theory.variation_bounds(0.1, 1.5, 10, 10, 2), "distance must be between 0 and 1"),
        (lambda: theory.degrees_of_freedom(P0, np.ones((4, 2))), r"shape \[d, 4\]"),
        (lambda: theory.degrees_of_freedom(P0, [[0, 1, np.inf, 3]]), "features must be finite"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
