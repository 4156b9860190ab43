"""The sampler of permutation tests against the exact pmf."""

import itertools

import mpmath
import numpy as np
import pytest
from scipy import special, stats
from test_sampling import GPU, draw, fit, table_pmf

from jaxtest.sampling import hypergeometric, tables
from jaxtest.tuning import CPU

pytestmark = pytest.mark.any_device


@pytest.fixture(params=["tables", "rejection"])
def build(request, monkeypatch, x64):
    """Builds samplers that use only that way."""
    by_tables = request.param == "tables"
    monkeypatch.setattr(hypergeometric, "COMPILING", np.inf if by_tables else 0)

    def built(pooled, n):
        sampler = hypergeometric.build(np.asarray(pooled), n, 0, CPU)
        assert sampler.untabled is None if by_tables else sampler.untabled[1:].all()
        return sampler

    return built


def marginal_fit(draws, pooled, chosen, n):
    """The p-value of the counts of `chosen` items. The pmf is built from the ratios of its neighbouring terms."""
    k = np.arange(draws.min(), draws.max() + 1.0)
    logs = np.cumsum(np.log((chosen - k[1:] + 1) * (n - k[1:] + 1) / (k[1:] * (pooled - chosen - n + k[1:]))))
    pmf = special.softmax(np.append(0, logs))
    groups = (np.cumsum(pmf) * 100).astype(int)
    return fit(np.bincount(groups[draws - draws.min()], minlength=101), len(draws) * np.bincount(groups, pmf, 101))


@pytest.mark.parametrize("n", [1, 9, 21, 27])
def test_joint_pmf(build, n):
    pooled, trials = np.array([3, 12, 0, 8, 5]), 100_000
    counts = np.asarray(draw(build(pooled, n), trials))
    types = np.array([each for each in itertools.product(*(range(c + 1) for c in pooled)) if sum(each) == n])
    codes = 13 ** np.arange(4, -1, -1)
    assert np.isin(counts @ codes, types @ codes).all()
    observed = np.bincount((types @ codes).searchsorted(counts @ codes), minlength=len(types))
    assert fit(observed, trials * stats.multivariate_hypergeom.pmf(types, pooled, n)) > 1e-4


@pytest.mark.slow
def test_long_alphabet_in_either_order_of_work(build):
    pooled, n = np.random.default_rng(1).permutation(600 // np.arange(1, 302) - 1), 1900
    sampler = build(pooled, n)
    counts = np.asarray(draw(sampler, 10_000))
    assert np.all(counts.sum(axis=1) == n)
    assert np.all((counts >= 0) & (counts <= pooled))
    for group in pooled.argmax()[None], np.arange(0, 301, 2), np.arange(256, 301), np.arange(40):
        assert marginal_fit(counts[:, group].sum(axis=1), pooled.sum(), pooled[group].sum(), n) > 1e-4
    np.testing.assert_array_equal(draw(sampler._replace(tuning=GPU), 500), counts[:500])


@pytest.mark.parametrize("n", [40, 5 * 10**8, 10**9 - 5000])
def test_a_billion_pooled_counts(x64, n):
    pooled = np.array([3 * 10**8, 2 * 10**8, 40, 10**8, 4 * 10**8 - 41])
    counts = np.asarray(draw(hypergeometric.build(pooled, n, 10**5, CPU), 100_000))
    assert np.all(counts.sum(axis=1) == n)
    assert np.all((counts >= 0) & (counts <= pooled))
    for symbol in 0, 1, 4:
        assert marginal_fit(counts[:, symbol], int(pooled.sum()), int(pooled[symbol]), n) > 1e-4
    assert counts[:, 2].mean() == pytest.approx(40 * n / 1e9, abs=0.05)


def test_the_hat_covers_the_pmf():
    sizes = [0, 1, 2, 3, 5, 8, 20, 90, 1000, 30_000]
    for smaller, larger in itertools.combinations_with_replacement(sizes, 2):
        total = smaller + larger
        for count in {0, total, *(min(size, total) for size in sizes), *(max(total - size, 0) for size in sizes)}:
            k = np.arange(max(count - larger, 0), min(count, smaller) + 1)
            logs = -special.gammaln(np.array([k, smaller - k, count - k, larger - count + k]) + 1).sum(axis=0)
            mode, centre, half_width = hypergeometric.hat(*np.array([count, smaller, larger]))
            assert logs[mode - k[0]] == pytest.approx(logs.max(), abs=1e-9)
            furthest = np.maximum(np.abs(k - centre), np.abs(k + 1 - centre))
            assert np.all(furthest * np.exp((logs - logs.max()) / 2) <= half_width)


@pytest.mark.parametrize(("pooled", "n"), [([30, 50, 1, 20], 40), ([900, 2, 3000], 3890), ([10**8, 10**8], 10**8)])
def test_tables_are_within_their_bound_of_the_pmf(pooled, n):
    sampler = hypergeometric.build(np.array(pooled), n, 10**9, CPU)
    for *layout, smaller, larger in sampler.splits[1:].tolist():
        plan = tables.Layout(*layout)
        for count in {plan.least, (plan.least + plan.most) // 2, plan.most}:
            row = sampler.table[plan.start + ((count - plan.least) << plan.bits) :][: 1 << plan.bits]
            found = table_pmf(row)
            first = int(plan.first_column(np.int32(count - plan.least)))
            for column in {found.argmax(), *np.linspace(0, len(row) - 1, 64).astype(int)}:
                k = first + int(column)
                with mpmath.workdps(40):
                    ways = mpmath.binomial(smaller, k) * mpmath.binomial(larger, count - k)
                    exact = float(ways / mpmath.binomial(smaller + larger, count))
                assert found[column] == pytest.approx(exact, rel=1e-10, abs=1e-14)
