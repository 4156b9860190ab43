"""Values are joined if they are equal on paper, and only then. The truth is from exact or 300-digit arithmetic."""

import functools
import itertools
import math
import random
from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.scipy.special import gammaln, xlogy
from scipy import stats

import jaxtest as jt
from jaxtest.engine import ties
from jaxtest.engine.exact import passes

METHODS = [jt.Exact(), jt.MonteCarlo(200_000), jt.RareEvent(30_000)]


def types(n, size):
    return [(*head, n - sum(head)) for head in itertools.product(range(n + 1), repeat=size - 1) if sum(head) <= n]


def run(problem, statistic, method=METHODS[0], thresholds=None):
    return jt.evaluate(problem, {"rule": statistic}, method, thresholds=thresholds)["rule"]


def assert_holds(estimate, truth):
    """Exact to nine digits, or else within about four standard errors."""
    assert np.all(np.abs(estimate.value - truth) <= estimate.high - estimate.low + 1e-9 * np.abs(truth))


class OnPaper:
    """The part of jax.numpy that the expressions use, in 300 digits."""

    abs, exp, log, sqrt, maximum = abs, mpmath.exp, mpmath.log, mpmath.sqrt, max
    where = staticmethod(lambda condition, a, b: a if condition else b)
    number = staticmethod(lambda text: mpmath.mpf(text))


class InFloats:
    abs, exp, log, sqrt, maximum, where, number = jnp.abs, jnp.exp, jnp.log, jnp.sqrt, jnp.maximum, jnp.where, float


TERMS = [  # of a count k with mean m
    lambda xp, k, m: xp.abs(k / 12 - m / 12),
    lambda xp, k, m: (k - m) ** 2 / m,
    lambda xp, k, m: (k - m) ** 2 / (k + xp.number("1e-6")),
    lambda xp, k, m: (k + 1) * xp.log((k + 1) / (m + 1)),
    lambda xp, k, m: k * xp.log(m / 3),
    lambda xp, k, m: (xp.sqrt(k) - xp.sqrt(m)) ** 2,
    lambda xp, k, m: k * k * m * xp.number("0.1") - xp.number("0.7"),
]
STEPS = [  # of the value v, given the counts x
    lambda xp, v, x: v * xp.number("3e-40"),
    lambda xp, v, x: v * xp.number("7e35"),
    lambda xp, v, x: -v / 3,
    lambda xp, v, x: xp.abs(v - xp.number("0.6")),
    lambda xp, v, x: xp.maximum(v, x[1] / 10),
    lambda xp, v, x: v + xp.where(x[0] == 0, xp.number("1e9"), 0 * v),
]
ENDS = [
    lambda xp, v: v,
    lambda xp, v: v + xp.number("4321.1"),
    lambda xp, v: -xp.exp(-60 * v / (1 + xp.abs(v))),
    lambda xp, v: xp.exp(200 * v / (1 + xp.abs(v))),
]
LAWS = [["0.25"] * 4, ["0.1", "0.2", "0.3", "0.4"], ["0.15", "0.15", "0.35", "0.35"], ["0.5", "0.25", "0.125", "0.125"]]


def random_expression(seed):
    draw = random.Random(seed)
    term, end = TERMS[seed % len(TERMS)], draw.choice(ENDS)
    scaling, *others = draw.choice(STEPS[:3]), *draw.sample(STEPS[2:], draw.randrange(3))

    def expression(xp, x, p0):
        value = sum(term(xp, x[symbol], 12 * p0[symbol]) for symbol in range(4))
        for step in others:
            value = step(xp, value, x)
        return scaling(xp, end(xp, value), x)

    return expression, draw.choice(LAWS)


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 42))])
def test_random_expressions_against_exact_arithmetic(seed):
    expression, law = random_expression(seed)
    problem, counts = jt.Problem(np.array(law, float), [0.4, 0.3, 0.2, 0.1], 12), types(12, 4)
    with mpmath.workdps(300):
        values = [expression(OnPaper, list(map(mpmath.mpf, x)), list(map(mpmath.mpf, law))) for x in counts]
        order = sorted(range(len(values)), key=values.__getitem__)
        gaps = np.array([float(values[b] - values[a]) for a, b in itertools.pairwise(order)])
    ordered = np.array([float(values[index]) for index in order])
    is_step = gaps > 1e-250 * np.abs(ordered).max()
    # Float64 may not tell values apart that agree to twelve digits, so no threshold is put between two of those.
    starts = np.flatnonzero(is_step & (gaps > 1e-12 * np.abs(ordered[1:]))) + 1
    tails = np.cumsum(stats.multinomial.pmf(counts, 12, problem.p0)[order][::-1])[::-1]

    def statistic(x, p0):
        return expression(InFloats, x, p0)

    assert len(starts) > 3
    assert_holds(run(problem, statistic, thresholds=ordered[starts]).false_alarm, tails[starts])
    assert_holds(
        run(problem, statistic, jt.MonteCarlo(20_000, confidence=0.99), ordered[starts]).false_alarm, tails[starts]
    )
    curve = run(problem, statistic).false_alarm.value
    steps = tails[np.append(0, np.flatnonzero(is_step) + 1)]
    assert np.isclose(curve[:-1, None], steps, rtol=1e-9, atol=0).any(axis=1).all()  # no tie is split
    assert np.isclose(tails[starts, None], curve, rtol=1e-9, atol=0).any(axis=1).all()  # and no clear step is lost


def noisy_where_rare(x):
    """x[0] / 10 + x[1] / 1e6 on paper. Where the last symbol is absent, all its digits but two or three cancel."""
    huge = jnp.where(x[2] == 0, 3e12 * jnp.sqrt(x[0] + 1), 0)
    return (x[0] / 10 + huge) - jax.lax.optimization_barrier(huge) + jnp.where(x[2] == 0, 0, x[1] / 1e6)


@pytest.mark.parametrize("method", [*METHODS, "bins"], ids=str)
def test_each_value_goes_by_its_own_error_whatever_other_trials_do(method, monkeypatch):
    if method == "bins":
        monkeypatch.setattr(passes, "MAX_DISTINCT", -1)
        method = jt.Exact()
    problem, x = jt.Problem([0.45, 0.45, 0.1], [0.6, 0.3, 0.1], 20), np.array(types(20, 3))
    millionths = 100_000 * x[:, 0] + x[:, 1] * (x[:, 2] > 0)
    asked = np.array([700_000, 900_000, 1_100_000, 1_300_000])
    truth = (millionths >= asked[:, None]) @ stats.multinomial.pmf(x, 20, problem.p0)
    assert_holds(run(problem, noisy_where_rare, method, asked / 1e6).false_alarm, truth)
    # The precise values just under this threshold stay out, though the noisy ones, which are further from it, get in.
    truth = ((millionths >= 900_009) | ((x[:, 0] == 9) & (x[:, 2] == 0))) @ stats.multinomial.pmf(x, 20, problem.p0)
    assert_holds(run(problem, noisy_where_rare, method, 0.900009).false_alarm, truth)


def test_a_value_with_a_large_error_does_not_join_its_precise_neighbours():
    values, errors = (
        np.array([1, 1 + 2e-16, 1.01, 1.02, 1.05, 1.05, 2]),
        np.array([1e-15, 1e-15, 1, 1, 1e-15, 1e-15, 0]),
    )
    groups = np.append(0, np.cumsum(ties.boundaries(values, errors, np.zeros(0))))
    assert groups[0] == groups[1] < groups[4] == groups[5] < groups[6]


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_rare_huge_values_swallow_no_ordinary_ones(method):
    problem, x = jt.Problem([0.55, 0.3, 0.15], [0.3, 0.3, 0.4], 25), np.array(types(25, 3))
    values = (25 * problem.p0 / (x + 1e-30)).sum(axis=1)
    chances = [stats.multinomial.pmf(x, 25, law) for law in (problem.p0, problem.p1)]
    result = run(problem, lambda x, p0: (25 * p0 / (x + 1e-30)).sum(), method, [3.5001])
    assert_holds(result.false_alarm, chances[0] @ (values >= 3.5001))
    assert_holds(result.auc, chances[1] @ (1 + np.sign((values[:, None] / values).round(13) - 1)) @ chances[0] / 2)


def test_whole_numbers_stay_apart_up_to_the_last_that_float64_holds():
    result = run(jt.Problem([0.5, 0.5], [0.2, 0.8], 10), lambda x: x[1] + (2.0**53 - 11), thresholds=2.0**53 - 4)
    assert_holds(result.false_alarm, stats.binom.sf(6, 10, 0.5))


def by_a_scan(x, p0):
    return jax.lax.scan(lambda total, term: (total + term, None), 0.0, x * (jnp.arange(4) / 10 - 0.1))[0]


def by_a_loop(x, p0):
    def add(state):
        return state[0] + 1, state[1] + x[state[0]] * (state[0] / 10 - 0.1)

    return jax.lax.while_loop(lambda state: state[0] < 4, add, (0, 0.0))[1]


def by_a_branch(x, p0):
    return jax.lax.cond(x[0] > 2, lambda: x @ (jnp.arange(4) / 10) - 1.2, lambda: (x / 10) @ jnp.arange(4) - 1.2)


def after_newtons_steps(x, p0):
    """Errors that an iteration damps must not be added up as if it did not."""
    target = x @ (jnp.arange(4) / 10) + 1
    root = jax.lax.fori_loop(0, 80, lambda _, root: root - (root * root - target) / (2 * root), 1.0)
    return root * root - 2.2


def in_float32(x, p0):
    return (x.astype(jnp.float32) * (jnp.arange(4, dtype=jnp.float32) / 10)).sum() - 1.2


@pytest.mark.slow
@pytest.mark.parametrize("statistic", [by_a_scan, by_a_loop, by_a_branch, after_newtons_steps, in_float32])
def test_errors_are_followed_through_loops_branches_and_narrow_types(statistic):
    """Each is (x[2] + 2 x[3] - x[0]) / 10 on paper."""
    problem, x = jt.Problem([0.25] * 4, [0.1, 0.2, 0.3, 0.4], 12), np.array(types(12, 4))
    tenths, asked = x @ [-1, 0, 1, 2], np.arange(-3, 8)
    result = run(problem, statistic, thresholds=asked / 10)
    assert_holds(result.false_alarm, (tenths >= asked[:, None]) @ stats.multinomial.pmf(x, 12, problem.p0))
    assert len(run(problem, statistic).thresholds) == len(set(tenths)) + 2


@pytest.mark.parametrize("weights", [[1, 2, 4], [1, 3, 9], [49, 7, 1]])
@pytest.mark.parametrize("narrow", [jnp.asarray, np.float32, lambda law: np.float32(law).tolist()])
def test_a_float32_law_keeps_its_ties(weights, narrow):
    """The likelihood ratio between a geometric law and the uniform one depends on x[0] - x[2] alone."""
    law, x = np.array(weights) / sum(weights), np.array(types(15, 3))
    chances = [stats.multinomial.pmf(x, 15, each) for each in (law, [1 / 3] * 3)]
    scores = x @ [1, 0, -1] * np.sign(weights[2] - weights[0])
    result = run(jt.Problem(narrow(law), narrow([1 / 3] * 3), 15), jt.stats.likelihood_ratio)
    assert len(result.thresholds) == len(set(scores)) + 2
    assert result.auc.value == pytest.approx(chances[1] @ (1 + np.sign(scores[:, None] - scores)) @ chances[0] / 2)


@pytest.mark.slow
def test_a_float32_law_does_not_blur_a_test_at_a_large_size():
    law, n = np.float32([1 / 7, 2 / 7, 4 / 7]), 10**7
    result = run(
        jt.Problem(law, law, n), lambda x, p0: 2 * xlogy(x, x / n / p0).sum(), METHODS[1], stats.chi2.isf(0.05, 2)
    )
    assert_holds(result.false_alarm, 0.05)


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_a_p_value_is_right_where_the_statistic_underflows(method):
    def minus_probability(x, p0):
        return -jnp.exp(gammaln(x.sum() + 1) - gammaln(x + 1).sum() + xlogy(x, p0).sum())

    heads = 1900 if method is not METHODS[1] else 1030
    found = jt.p_value(minus_probability, method, x=[heads, 2000 - heads], p0=[0.5, 0.5])
    truth = Fraction(2 * sum(math.comb(2000, k) for k in range(heads, 2001)), 2**2000)
    log_truth = math.log(truth.numerator) - math.log(truth.denominator)
    assert abs(found.log_value - log_truth) <= found.log_high - found.log_low + 1e-9


@pytest.mark.slow
def test_the_mismatched_fit_keeps_the_ties_of_its_moment():
    problem = jt.Problem([0.1, 0.2, 0.3, 0.4], [0.25] * 4, 12)
    result = run(problem, functools.partial(jt.stats.mismatched, features=[[0, 1, 2, 3]]))
    assert len(result.thresholds) == 3 * 12 + 1 + 2
