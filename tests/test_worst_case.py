"""Errors over all laws, against sums over every table with SciPy's probabilities."""

import itertools
import math
from fractions import Fraction
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxtest as jt
from jaxtest.engine.worst import maxima, thresholds
from jaxtest.engine.worst.polynomials import Basis, Piece, de_casteljau

GUTMAN = jt.stats.gutman


def types(n, size):
    return np.array(
        [np.bincount(each, minlength=size) for each in itertools.combinations_with_replacement(range(size), n)]
    )


def chances(n, laws):
    """[laws, types]"""
    listed = types(n, np.shape(laws)[-1])
    log_ways = special.gammaln(n + 1) - special.gammaln(listed + 1).sum(-1)
    return np.exp(log_ways + special.xlogy(listed, np.array(laws)[:, None]).sum(-1))


def gutman(x, train):
    pooled = (x + train) / (x.sum(-1, keepdims=True) + train.sum(-1, keepdims=True))
    return sum(special.rel_entr(each, each.sum(-1, keepdims=True) * pooled).sum(-1) for each in (x, train)) / x.sum(-1)


def lopsided(x, train0):
    """Whole-valued, and it tells the symbols apart."""
    return x[..., 0] - train0[..., 0] + 2 * abs(x[..., 1] - train0[..., 1])


def table(formula, size, n, n_train):
    return formula(types(n, size)[:, None], types(n_train, size)[None])


def false_alarms(rejects, n, n_train, laws):
    return ((chances(n, laws) @ rejects) * chances(n_train, laws)).sum(-1)


def random_laws(size, count=1500):
    generator = np.random.default_rng(17)
    return np.concatenate([generator.dirichlet(np.full(size, each), count) for each in (0.2, 1, 8)])


def coins(points=4001):
    heads = np.sin(np.linspace(0, np.pi / 2, points)) ** 2
    return np.column_stack([heads, 1 - heads])


@pytest.mark.parametrize(("size", "degree"), [(2, 9), (3, 7), (6, 2), (4, 3)])
def test_a_basis_ranks_its_own_types(size, degree):
    basis = Basis(size, degree)
    assert sorted(map(tuple, basis.types.T)) == sorted(map(tuple, types(degree, size)))
    np.testing.assert_array_equal(basis.ranks(basis.types), np.arange(basis.size))


@pytest.mark.parametrize("length", [5, 128, 129, 700])
def test_de_casteljau_keeps_the_digits_of_tiny_coefficients(length):
    rows = np.exp(np.random.default_rng(length).normal(size=(3, length)) - 0.3 * np.arange(length)[::-1])
    weights = stats.binom.pmf(np.arange(length)[:, None], np.arange(length), 0.25)
    np.testing.assert_allclose(de_casteljau(rows, 0.25), rows @ weights, rtol=1e-10)


def test_a_piece_is_the_same_polynomial():
    generator = np.random.default_rng(0)
    basis = Basis(4, 6)
    piece = whole = Piece(np.eye(4), generator.random(basis.size))
    for side in generator.integers(2, size=9):
        piece = piece.halves(basis)[side]
    weights = generator.dirichlet(np.ones(4))
    own = stats.multinomial.pmf(basis.types.T, 6, weights) @ piece.coefficients
    assert own == pytest.approx(stats.multinomial.pmf(basis.types.T, 6, weights @ piece.corners) @ whole.coefficients)


@pytest.mark.parametrize(
    ("rule", "formula", "size", "n", "n_train", "threshold"),
    [
        (GUTMAN, gutman, 2, 50, 50, 0.03841),
        (GUTMAN, gutman, 2, 140, 9, 0.04),
        (GUTMAN, gutman, 3, 15, 20, 0.1997),
        (GUTMAN, gutman, 4, 7, 5, 0.6),
        (lopsided, lopsided, 3, 12, 12, 11),
        (lopsided, lopsided, 4, 2, 1, 4),
    ],
)
def test_no_law_beats_a_certified_bound(rule, formula, size, n, n_train, threshold):
    worst = jt.worst_case(rule, alphabet_size=size, n=n, n_train=n_train, threshold=threshold)
    rejects = table(formula, size, n, n_train) >= threshold
    tried = false_alarms(rejects, n, n_train, random_laws(size))
    assert worst.certified
    assert worst.false_alarm.value == pytest.approx(false_alarms(rejects, n, n_train, [worst.law])[0], rel=1e-9)
    assert 0 < tried.max() <= worst.false_alarm.high <= worst.false_alarm.value * (1 + 1e-4)


@pytest.mark.parametrize(("size", "n", "n_train"), [(2, 25, 14), (3, 6, 5), (4, 3, 3)])
def test_random_regions_with_many_peaks(size, n, n_train):
    digits = (n + 1) ** np.arange(size - 1)

    def rule(x, train0, *, values):
        return jnp.asarray(values)[x[:-1] @ digits, train0[:-1] @ digits]

    laws = random_laws(size)
    rows, columns = (types(each, size)[:, :-1] @ digits for each in (n, n_train))
    for seed in range(5):
        values = np.random.default_rng(seed).random([(n + 1) ** (size - 1)] * 2)
        values[np.ix_(*(at[types(each, size).max(-1) == each] for at, each in ((rows, n), (columns, n_train))))] = 0
        found = jt.universal_threshold(
            partial(rule, values=values), alphabet_size=size, n=n, n_train=n_train, false_alarm=0.2
        )
        own = values[np.ix_(rows, columns)]
        lower = jt.worst_case(
            partial(rule, values=values),
            alphabet_size=size,
            n=n,
            n_train=n_train,
            threshold=own[own < found.threshold].max(),
        )
        assert false_alarms(own >= found.threshold, n, n_train, laws).max() <= found.false_alarm.high <= 0.2
        assert false_alarms(own >= lower.threshold, n, n_train, [lower.law]) > 0.2
        assert false_alarms(own >= lower.threshold, n, n_train, laws).max() <= lower.false_alarm.high


@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (0.1, 1e6), (1e200, 0)])
def test_ties_are_kept_on_any_scale(scale, shift):
    def rule(x, train0):
        return scale * jnp.abs(x / 21 - train0 / 21).sum() + shift

    sizes = {"alphabet_size": 2, "n": 21, "n_train": 21}
    gaps = np.abs(types(21, 2)[:, :1] - types(21, 2)[:, 0])
    worst = np.array([false_alarms(gaps >= gap, 21, 21, coins()).max() for gap in range(12)])
    at_a_tie = jt.worst_case(rule, threshold=scale * 10 / 21 + shift, **sizes)
    assert at_a_tie.false_alarm.value == pytest.approx(worst[5], rel=1e-5)
    found = jt.universal_threshold(rule, false_alarm=0.1, **sizes)
    assert found.false_alarm.value == pytest.approx(worst[worst <= 0.1][0], rel=1e-5)


def test_a_search_that_is_cut_short_keeps_a_bound_and_says_so(monkeypatch):
    settings = {"alphabet_size": 3, "n": 50, "n_train": 50, "threshold": 0.06}
    whole = jt.worst_case(GUTMAN, **settings).false_alarm
    monkeypatch.setattr(maxima, "MOST_WORK", 1)
    monkeypatch.setattr(maxima, "FEWEST_CUTS", 1)
    short = jt.worst_case(GUTMAN, **settings)
    assert not short.certified
    assert short.false_alarm.value <= whole.high < short.false_alarm.high


def test_barnards_test_keeps_the_tied_table():
    def wald(x, train0):
        pooled = (x[0] + train0[0]) / 30
        return (train0[0] - x[0]) / 15 / jnp.sqrt(jnp.maximum(pooled * (1 - pooled), 1e-9) * 2 / 15)

    observed = 5 / 15 / math.sqrt(19 / 30 * 11 / 30 * 2 / 15)
    worst = jt.worst_case(wald, alphabet_size=2, n=15, n_train=15, threshold=observed)
    assert worst.false_alarm.value == pytest.approx(0.03410915, abs=5e-9)

    def as_extreme(a, b):
        return b > a and Fraction((b - a) ** 2, (a + b) * (30 - a - b)) >= Fraction(25, 19 * 11)

    rejects = np.array([[as_extreme(a, b) for b in types(15, 2)[:, 0].tolist()] for a in types(15, 2)[:, 0].tolist()])
    assert worst.false_alarm.value == pytest.approx(false_alarms(rejects, 15, 15, coins()).max(), rel=1e-6)


def test_tiny_and_certain_false_alarms():
    at = partial(jt.worst_case, lambda x, train0: x[0] - train0[0], alphabet_size=2, n=600, n_train=600)
    assert at(threshold=600).false_alarm.log_value == pytest.approx(-1200 * math.log(2))
    assert at(threshold=600).false_alarm.log_high == pytest.approx(-1200 * math.log(2), abs=1e-4)
    assert at(threshold=601).false_alarm.high == 0
    assert at(threshold=-np.inf).false_alarm.value == pytest.approx(1)


@pytest.mark.parametrize("most_listed", [thresholds.MOST_LISTED, 40])
@pytest.mark.parametrize(
    ("rule", "formula", "n", "n_train", "level"),
    [(GUTMAN, gutman, 20, 20, 0.05), (GUTMAN, gutman, 31, 12, 1e-4), (lopsided, lopsided, 20, 20, 0.1)],
)
def test_the_universal_threshold_is_the_lowest_that_holds(rule, formula, n, n_train, level, most_listed, monkeypatch):
    monkeypatch.setattr(thresholds, "MOST_LISTED", most_listed)
    found = jt.universal_threshold(rule, alphabet_size=2, n=n, n_train=n_train, false_alarm=level)
    values = table(formula, 2, n, n_train)
    lower = values[values < found.threshold].max()
    held = false_alarms(values >= found.threshold, n, n_train, coins()).max()
    assert np.abs(values - found.threshold).min() > 1e-9
    assert held <= found.false_alarm.high <= level < false_alarms(values > lower - 1e-12, n, n_train, coins()).max()
    assert found.false_alarm.value == pytest.approx(held, rel=1e-4)


def test_a_level_that_only_silence_meets():
    found = jt.universal_threshold(GUTMAN, alphabet_size=2, n=2, n_train=2, false_alarm=0.01)
    assert table(gutman, 2, 2, 2).max() < found.threshold < np.inf
    assert found.false_alarm.high == 0


def test_infinite_values():
    def rule(x, train0, *, gap):
        return jnp.where(x[0] - train0[0] >= gap, jnp.inf, jnp.where(x[0] > train0[0], 1, -jnp.inf))

    at = partial(jt.universal_threshold, alphabet_size=2, n=3, n_train=3, false_alarm=0.05)
    assert at(partial(rule, gap=3)).false_alarm.value == pytest.approx(1 / 64)
    with pytest.raises(ValueError, match="no threshold will do"):
        at(partial(rule, gap=2))


@pytest.mark.parametrize("method", [None, jt.MonteCarlo(10**5, confidence=0.999)])
def test_a_family_of_laws(method):
    laws = [[0.5, 0.3, 0.2], [0.1, 0.1, 0.8], [0.0, 0.02, 0.98], [1.0, 0.0, 0.0]]
    values = table(gutman, 3, 15, 20)
    truth = false_alarms(values >= 0.2, 15, 20, laws)
    worst = jt.worst_case(GUTMAN, laws=laws, n=15, n_train=20, threshold=0.2, method=method)
    assert worst.certified == (method is None)
    assert worst.law.tolist() == pytest.approx(laws[truth.argmax()])
    assert worst.false_alarm.low - 1e-12 <= truth.max() <= worst.false_alarm.high + 1e-12
    found = jt.universal_threshold(GUTMAN, laws=laws, n=15, n_train=20, false_alarm=0.05, method=method)
    assert 0.045 < false_alarms(values >= found.threshold, 15, 20, laws).max() <= 0.05


def test_a_rule_that_is_told_the_law_gets_each_of_a_labelled_family():
    laws = [{"a": 0.5, "b": 0.5}, {"b": 0.9, "a": 0.1}]
    rows = np.array([[0.5, 0.5], [0.1, 0.9]])
    values = special.rel_entr(types(20, 2) / 20, rows[:, None]).sum(-1)
    worst = jt.worst_case(jt.stats.hoeffding, laws=laws, n=20, threshold=0.096)
    assert worst.false_alarm.value == pytest.approx((chances(20, rows) * (values >= 0.096)).sum(-1).max())
    assert jt.Problem(worst.law, n=1).labels == ("a", "b")
    found = jt.universal_threshold(jt.stats.hoeffding, laws=laws, n=20, false_alarm=0.05)
    assert found.false_alarm.value == pytest.approx((chances(20, rows) * (values >= found.threshold)).sum(-1).max())
    assert 0.01 < found.false_alarm.value <= 0.05


@pytest.mark.parametrize(("measure", "distance"), [("kl", 0.3), ("total_variation", 0.35)])
@pytest.mark.parametrize("p0", [[0.5, 0.3, 0.2], [1 / 3] * 3])
def test_no_alternative_beats_the_worst_miss(p0, measure, distance):
    def far(laws):
        return special.rel_entr(laws, p0).sum(-1) if measure == "kl" else np.abs(laws - p0).sum(-1) / 2

    worst = jt.worst_miss(jt.stats.hoeffding, p0=p0, distance=distance, measure=measure, n=30, threshold=0.1)
    misses = special.rel_entr(types(30, 3) / 30, p0).sum(-1) < 0.1
    laws = random_laws(3, 5000)
    tried = chances(30, laws[far(laws) >= distance]) @ misses
    assert worst.certified
    assert far(worst.law) >= distance - 1e-12
    assert worst.miss.value == pytest.approx(chances(30, [worst.law])[0] @ misses, rel=1e-9)
    assert 0.8 * worst.miss.value < tried.max() <= worst.miss.high <= worst.miss.value * (1 + 1e-4)


def test_a_tiny_worst_miss_on_coins_lies_at_the_distance():
    p0, n = np.array([0.8, 0.2]), 500
    heads = optimize.brentq(lambda q: special.rel_entr([q, 1 - q], p0).sum() - 0.5, 0, 0.8, xtol=1e-15)
    misses = special.rel_entr(types(n, 2) / n, p0).sum(-1) < 0.05
    worst = jt.worst_miss(jt.stats.hoeffding, p0=p0, distance=0.5, n=n, threshold=0.05)
    truth = chances(n, [[heads, 1 - heads]])[0] @ misses
    assert truth < 1e-30
    assert [worst.miss.value / truth, worst.miss.high / truth] == pytest.approx([1, 1], rel=1e-4)


def test_the_worst_miss_of_a_classifier_trains_on_both_laws():
    p0, laws = [0.7, 0.3], coins(2001)
    laws = laws[np.abs(laws[:, 0] - 0.7) >= 0.25]
    x, train0, train1 = types(8, 2)[:, None, None], types(6, 2)[None, :, None], types(5, 2)[None, None]
    misses = gutman(x, train0) - gutman(x, train1) < 0.01
    tried = np.einsum("lx,t,lu,xtu->l", chances(8, laws), chances(6, [p0])[0], chances(5, laws), misses)
    at = partial(jt.worst_miss, jt.stats.gutman_difference, p0=p0, n=8, n_train=(6, 5), threshold=0.01)
    worst = at(distance=0.25, measure="total_variation").miss
    assert tried.max() <= worst.high <= 1.01 * tried.max()
    assert at(laws=laws[::50]).miss.value == pytest.approx(tried[::50].max())


@pytest.mark.slow
def test_a_simulated_search_finds_the_worst_and_keeps_a_true_bound():
    method = jt.MonteCarlo(2**19, confidence=0.999)
    sizes = {"alphabet_size": 3, "n": 30, "n_train": 30}
    truth = jt.worst_case(GUTMAN, threshold=0.2, **sizes).false_alarm.value
    found = jt.worst_case(GUTMAN, threshold=0.2, method=method, **sizes)
    assert not found.certified
    assert found.false_alarm.low <= false_alarms(table(gutman, 3, 30, 30) >= 0.2, 30, 30, [found.law])[0]
    assert found.false_alarm.value > 0.85 * truth
    assert truth < found.false_alarm.high < 1
    assert jt.theory.gutman_finite_sample_threshold(found.false_alarm.high, 30, 30, 3) == pytest.approx(0.2)
    assert jt.worst_case(lopsided, threshold=9, method=method, **sizes).false_alarm.high == 1

    threshold = jt.universal_threshold(GUTMAN, false_alarm=0.05, method=method, **sizes).threshold
    assert 0.045 < jt.worst_case(GUTMAN, threshold=threshold, **sizes).false_alarm.high <= 0.05

    at = partial(jt.worst_miss, jt.stats.hoeffding, p0=[0.5, 0.3, 0.2], distance=0.3, n=30, threshold=0.1)
    assert at(method=method).miss.value == pytest.approx(at().miss.value, rel=0.05)


@pytest.mark.parametrize(
    ("rule", "settings", "message"),
    [
        (jt.stats.hoeffding, {}, "is told p0"),
        (jt.stats.gutman_difference, {}, "sees train1 or p1"),
        (GUTMAN, {"n_train": 0}, "needs training data"),
        (GUTMAN, {"alphabet_size": 1}, "at least 2"),
        (GUTMAN, {"alphabet_size": None}, "give the alphabet_size"),
        (GUTMAN, {"threshold": [1, 2]}, "one number"),
        (GUTMAN, {"threshold": np.nan}, "none NaN"),
        (GUTMAN, {"laws": [0.5, 0.5]}, "a row for each law"),
        (GUTMAN, {"laws": [[0.5, 0.6]]}, r"laws\[0\] must sum to 1"),
        (GUTMAN, {"laws": [[0.5, 0.25, 0.25]]}, "have 3 symbols"),
        (GUTMAN, {"laws": {"fair": {"h": 0.5, "t": 0.5}, "bent": {"t": 0.5, "h": 0.6}}}, r"laws\[1\] must sum to 1"),
        (GUTMAN, {"laws": [[1.0]]}, "symbols must be at least 2"),
        (GUTMAN, {"laws": [jt.Markov([[0.9, 0.1], [0.3, 0.7]])]}, "for independent symbols"),
        (GUTMAN, {"method": jt.Exact(10)}, "budget=10"),
        (GUTMAN, {"method": jt.Exact(), "n": 10**5}, "the limits are"),
        (GUTMAN, {"method": "exact"}, "method must be"),
        (lambda x, train0: x[0] / train0[0], {}, r"NaN at x=\[0, 5\], train0=\[0, 5\]"),
    ],
)
def test_bad_input(rule, settings, message):
    with pytest.raises(ValueError, match=message):
        jt.worst_case(rule, **{"alphabet_size": 2, "n": 5, "n_train": 5, "threshold": 0.1} | settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"distance": 3}, "the furthest is 1.609"),
        ({"distance": 0}, "one positive number"),
        ({"distance": None}, "either the distance"),
        ({"measure": "l2"}, "measure must be"),
        ({"measure": ["kl"]}, "measure must be"),
        ({"p0": jt.Markov([[0.9, 0.1], [0.3, 0.7]])}, "for independent symbols"),
        ({"p0": [1, 0]}, "gives a symbol no chance"),
    ],
)
def test_bad_alternatives(settings, message):
    with pytest.raises(ValueError, match=message):
        jt.worst_miss(jt.stats.hoeffding, **{"p0": [0.8, 0.2], "distance": 0.1, "n": 5, "threshold": 0.1} | settings)


def test_a_simulated_universal_threshold_reports_the_worst_law_at_that_threshold():
    rule = jt.universal_threshold(
        GUTMAN, alphabet_size=2, n=10, n_train=10, false_alarm=0.05, method=jt.MonteCarlo(2**18)
    )
    coins = [[1 - rate, rate] for rate in np.linspace(0, 1, 201)]
    truth = false_alarms(table(gutman, 2, 10, 10) >= rule.threshold, 10, 10, coins).max()
    assert truth <= 0.05
    assert rule.false_alarm.value == pytest.approx(truth, rel=0.1)


def test_a_width_is_for_the_reported_error_and_its_cap_is_not_spent():
    method = jt.MonteCarlo(10**13, width=0.01)
    found = jt.worst_case(GUTMAN, alphabet_size=2, n=10, n_train=10, threshold=0.2, method=method)
    truth = false_alarms(table(gutman, 2, 10, 10) >= 0.2, 10, 10, [found.law])[0]
    assert truth - 0.01 < found.false_alarm.low < truth
