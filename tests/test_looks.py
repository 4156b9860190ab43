"""Sequential tests, against closed forms, published designs and sums over whole sequences."""

import dataclasses
import functools
import itertools
import math
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import binom

import jaxtest as jt
from jaxtest.ceilings import ceiling_of
from jaxtest.engine.decisions import margins, pools
from jaxtest.numerics import in_float64
from jaxtest.tuning import Tuning

COINS = [[0.6, 0.4], [0.4, 0.6]]
each_method = pytest.mark.parametrize("method", [jt.Exact(), jt.MonteCarlo(10**5, 1, confidence=1 - 1e-6)], ids=repr)


def run(problem, rule, method, **options):
    return jt.confusion(problem, {"rule": rule}, method, **options)["rule"]


def assert_covers(estimate, expected, slack=1e-10):
    assert np.all((estimate.low <= np.add(expected, slack)) & (np.subtract(expected, slack) <= estimate.high))


@each_method
def test_walds_test_is_the_gamblers_ruin(method):
    steps = np.array([5, 1, 3])
    odds = 1.5**steps
    # Each threshold lies on the lattice, and so is met only by a tie.
    result = run(jt.Classes(COINS, 2000), jt.rules.wald, method, thresholds=np.log(odds), looks=range(1, 2001))
    assert 1 / (1 + odds[0]) == pytest.approx(0.1163636, abs=1e-7)
    assert_covers(result.error, (1 / (1 + odds))[:, None])
    assert_covers(result.samples, (5 * steps * (odds - 1) / (odds + 1))[:, None])
    assert_covers(result.samples[0], 19.181818, 1e-6)
    assert_covers(result.stops[0, 0, :7], [0, 0, 0, 0, 0.6**5 + 0.4**5, 0, 5 * 0.24 * (0.6**5 + 0.4**5)])
    assert result.rejection.value.max() < 1e-50


@each_method
def test_simons_two_stage_design(method):
    """Stop at 2 or fewer of 18, and accept at 4 or fewer of 26. The figures are those of Simon (1989)."""

    def rule(x):
        is_first = x.sum() == 18
        return jnp.stack([jnp.where(is_first, 2, 4) - x[1], jnp.where(is_first, -1, x[1] - 5)])

    result = run(jt.Classes([[0.9, 0.1], [0.7, 0.3]], 26), rule, method, thresholds=0, looks=[18, 26])
    assert_covers(result.matrix[0, :, 1], [0.0995, 0.9037], 5e-5)
    assert_covers(result.samples[0, 0], 20.1, 0.05)


def evidence(x, train):
    return x.sum() * (0.5 - jnp.abs(x[1] / x.sum() - train[:, 1] / train.sum(axis=1)))


LOOKS = [1, 2, 3, 5, 7]
THRESHOLDS = [Fraction(5, 6), Fraction(3, 2), Fraction(1, 2)]
LAWS = [[0.8, 0.2], [0.5, 0.5], [0.1, 0.9]]
TRAINED = jt.Classes(LAWS, 7, [3, 2, 3])


@functools.cache
def over_sequences():
    matrix = np.zeros((3, 3, 4))
    stops = np.zeros((3, 3, len(LOOKS)))
    heads = np.array(LAWS)[:, 1]
    for train in itertools.product(range(4), range(3), range(4)):
        of_training = binom.pmf(train, TRAINED.n_train, heads).prod()
        for sequence in itertools.product([0, 1], repeat=7):
            chance = of_training * heads ** sum(sequence) * (1 - heads) ** (7 - sum(sequence))
            for place, threshold in enumerate(THRESHOLDS):
                for look, n in enumerate(LOOKS):
                    rates = map(Fraction, train, TRAINED.n_train, strict=True)
                    scores = np.array([Fraction(n, 2) - abs(sum(sequence[:n]) - n * rate) for rate in rates])
                    if scores.max() >= threshold:
                        leads = scores == scores.max()
                        matrix[place, :, :3] += np.outer(chance, leads / leads.sum())
                        stops[place, :, look] += chance
                        break
                else:
                    matrix[place, :, 3] += chance
    return matrix, stops


@pytest.mark.slow
@each_method
@pytest.mark.parametrize("doubt", [None, 0.2], ids=["as witnessed", "with much in doubt"])
def test_training_data_is_drawn_once_and_each_threshold_stops_by_itself(method, doubt, monkeypatch):
    if doubt:
        monkeypatch.setattr(margins.Margins, "of", lambda *_: margins.Margins(0.0, 0.0, doubt, 0.0))
    result = run(TRAINED, evidence, method, thresholds=list(map(float, THRESHOLDS)), looks=LOOKS)
    matrix, stops = over_sequences()
    assert_covers(result.matrix, matrix)
    assert_covers(result.stops, stops)
    assert_covers(result.samples, stops @ LOOKS + 7 * matrix[..., 3])
    np.testing.assert_allclose(result.matrix.value.sum(axis=-1), 1, rtol=1e-12)
    np.testing.assert_allclose(result.stops.value.sum(axis=-1) + result.rejection.value, 1, rtol=1e-12)


@each_method
def test_one_look_equals_none(method):
    once, never = (run(TRAINED, evidence, method, thresholds=3, looks=looks) for looks in ([7], None))
    np.testing.assert_array_equal(once.matrix.value, never.matrix.value)


@pytest.mark.slow
@each_method
def test_a_rule_that_waits_for_the_last_look_equals_one_that_has_no_other(method):
    def patient(xs):
        return jnp.where(xs[0].sum() < 9, -jnp.inf, jt.rules.outlier(xs))

    problem = jt.Outliers([0.7, 0.3], [0.2, 0.8], 3, 9)
    result = run(problem, patient, method, thresholds=0.1, looks=[2, 3, 9])
    assert_covers(result.matrix, run(problem, jt.rules.outlier, jt.Exact(), thresholds=0.1).matrix.value)


@pytest.mark.slow
def test_an_accelerators_sizes_change_no_count(monkeypatch):
    count = functools.partial(run, TRAINED, evidence, jt.MonteCarlo(30_001), thresholds=[0.8, 1.5], looks=range(1, 8))
    usual = count()
    monkeypatch.setattr(Tuning, "current", lambda: dataclasses.replace(Tuning.for_accelerator(2**16), draw_gain=1))
    np.testing.assert_array_equal(count().stops.hits, usual.stops.hits)


def test_finished_trials_are_not_carried_to_the_cap(monkeypatch):
    work = []
    real = pools.later_looks

    def counted(*arguments):
        filled, _, steps = arguments[-1].tolist()
        work.append(filled * steps)
        return real(*arguments)

    monkeypatch.setattr(pools, "later_looks", counted)
    result = run(jt.Classes(COINS, 10**5), jt.rules.wald, jt.MonteCarlo(10**5), thresholds=2, looks=range(1, 10**5 + 1))
    assert 0.9 < sum(work) / (10**5 * result.samples.value.sum()) < 2


@pytest.mark.slow
def test_the_mean_lengths_interval_covers_at_its_level():
    problem = jt.Classes(COINS, 60)
    options = {"thresholds": 2, "looks": range(1, 61)}
    true = run(problem, jt.rules.wald, jt.Exact(), **options).samples.value
    found = [run(problem, jt.rules.wald, jt.MonteCarlo(2000, seed), **options).samples for seed in range(50)]
    assert np.mean([(each.low <= true) & (true <= each.high) for each in found]) > 0.9
    assert (found[0].high - found[0].low).max() < 1.5


@pytest.mark.parametrize(
    ("looks", "method", "message"),
    [
        ([2, 2, 7], jt.Exact(), "looks must rise, but 2 is followed by 2"),
        ([2, 5], jt.Exact(), "looks must end at n, which is 7, but end at 5"),
        ([0, 7], jt.Exact(), "each look must be at least 1"),
        ([1.5, 7], jt.Exact(), "each look must be a whole number"),
        ([np.nan, 7], jt.Exact(), "each look must be a whole number"),
        ([], jt.Exact(), "number of looks must be at least 1"),
        (range(1, 10**9), jt.Exact(), "limit is 100,000"),
        ([1, 7], jt.Exact(1000), "1,680 types"),
        ([1, 7], jt.RareEvent(1000), "no proposals for sequential tests. Use Exact or MonteCarlo"),
    ],
)
def test_bad_looks_are_refused(looks, method, message):
    with pytest.raises(ValueError, match=message):
        run(TRAINED, evidence, method, thresholds=1, looks=looks)


@pytest.mark.slow
def test_walds_approximations_are_exact_on_a_lattice():
    step = np.log(1.5)
    rule = functools.partial(jt.rules.wald, priors=[1, 1.5**2])  # boundaries at -6 and 2 steps
    result = run(jt.Classes(COINS, 1500), rule, jt.Exact(), thresholds=4 * step, looks=range(1, 1501))
    predicted = jt.theory.wald_approximation(*COINS, 6 * step, 2 * step)
    np.testing.assert_allclose(predicted.error, result.error.value[0])
    np.testing.assert_allclose(predicted.samples, result.samples.value[0])


def test_the_mean_length_grows_at_the_predicted_rate():
    laws = [[0.8, 0.2], [0.4, 0.6], [0.05, 0.95]]
    result = run(jt.Classes(laws, 900), jt.rules.wald, jt.Exact(), thresholds=[20, 50], looks=range(1, 901))
    np.testing.assert_allclose(
        30 / np.diff(result.samples.value, axis=0)[0], jt.theory.sequential_exponents(laws), 0.03
    )


@pytest.mark.parametrize("rule", [jt.rules.sequential, jt.rules.unnikrishnan])
@pytest.mark.parametrize("shape", [(2,), (300,), (4, 4)])
def test_a_ceiling_is_just_over_its_rule(rule, shape):
    generator = np.random.default_rng(shape)
    sizes = [1, 7, 100, 10**4, 10**6, 2**24 + 1, 10**9]
    for n, n_train, spread in itertools.product(sizes, sizes, [0.05, 5]):
        law, other = generator.dirichlet(np.full(math.prod(shape), spread), 2)
        laws = [law, other if spread < 1 else law]  # where the laws are equal, the terms cancel most
        train = generator.multinomial(n_train, laws).reshape(2, *shape)
        x = generator.multinomial(n, law, 100).reshape(-1, *shape)
        with in_float64():
            best = np.asarray(rule(x, train).max(axis=-1))
            excess = np.asarray(ceiling_of(rule)(x, train)) - best
        assert (excess > 0).all()
        assert (excess < 0.002 * best + 1e-8 * n + 1e-12 * n_train).all()


@pytest.mark.slow
def test_a_ceiling_changes_no_count_and_a_wrapper_has_none():
    problem = jt.Classes([[0.5, 0.3, 0.2], [0.2, 0.3, 0.5], [0.3, 0.5, 0.2]], 60, [30, 30, 45])
    wrapper = functools.wraps(jt.rules.sequential)(lambda x, train: jt.rules.sequential(x, train))
    assert ceiling_of(wrapper) is None
    on_a_tie = float(jt.rules.sequential([2, 0, 0], [[15, 9, 6], [6, 9, 15]])[0])
    rules = {"own": jt.rules.sequential, "wrapper": wrapper}
    found = jt.confusion(problem, rules, jt.MonteCarlo(10**5), thresholds=[on_a_tie, 4], looks=range(1, 61))
    assert 0.01 < found["own"].rejection.value[1].min() < 0.99
    np.testing.assert_array_equal(found["own"].stops.value, found["wrapper"].stops.value)
    np.testing.assert_allclose(found["own"].matrix.value, found["wrapper"].matrix.value, rtol=1e-12)


def test_walds_ceiling_is_its_best_score_even_where_a_symbol_is_impossible(x64):
    laws = [[0.5, 0.5, 0], [0.2, 0.3, 0.5], [0, 0.1, 0.9]]
    rule = functools.partial(jt.rules.wald, priors=[1, 5, 2])
    for x in [0, 4, 0], [3, 1, 0], [1, 0, 1], [7, 2, 9], [0, 0, 1]:
        np.testing.assert_allclose(ceiling_of(rule)(x, laws), rule(x, laws).max(), rtol=1e-14)
