"""Users' functions: their integers, their scalars, their own `jit`, their marks, and their checkpoints."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checkpoints import Saves
from scipy import stats

import jaxtest as jt
from jaxtest import tuning

PROBLEM = jt.Problem([0.5, 0.3, 0.2], [0.2, 0.3, 0.5], 10)


def run(statistic, problem=PROBLEM, method=None, **options):
    return jt.evaluate(problem, {"rule": statistic}, method or jt.Exact(), **options)["rule"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("power", "expected"),
    [
        (lambda x: jnp.prod(x + x.sum()), 2e27),
        (lambda x: (x**2) @ (x**2) // 7, 1e36 / 7),
        (lambda x: jnp.where(x[0] ** 3 > 10**18, jnp.max(x * x * x), -1), 1e27),
        (lambda x: jax.lax.fori_loop(0, 4, lambda _, product: product * x[0], x[0]), 1e45),
        (lambda x: (x[0] * x[0] * 9 + 3) % 10, 3),  # past 2^53 but short of 2^63, where only integers are exact
    ],
)
def test_integer_counts_neither_wrap_nor_round(power, expected):
    def statistic(x):
        return power(x) + jnp.zeros(3)[x[1]]

    result = run(statistic, jt.Problem([1, 0, 0], [1, 0, 0], 10**9), jt.MonteCarlo(10))
    assert result.moments[0].mean == pytest.approx(expected, rel=1e-12)


SETTINGS = {
    "in a closure": lambda a: lambda x: jnp.where(x > 0, x, a).prod() + x[0] ** a,
    "of a built-in": lambda a: functools.partial(jt.stats.cressie_read, power=a),
    "under jit": lambda a: jax.jit(lambda x: jnp.log(x + a) @ (a * np.arange(3.0))),
    "in a loop and a branch": lambda a: (
        lambda x: jax.lax.fori_loop(0, 3, lambda k, v: jax.lax.cond(x[k] > a, lambda: v * a, lambda: v + a), 0.0)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SETTINGS)
def test_a_new_scalar_compiles_nothing_and_takes_effect(compiled, name):
    x = np.array([(a, b, 10 - a - b) for a in range(11) for b in range(11 - a)], float)
    run(SETTINGS[name](1.0))
    compiled.clear()
    statistic = SETTINGS[name](2.5)
    found = run(statistic).moments[0].mean
    assert compiled == []
    with jax.enable_x64(True):
        values = statistic(x, PROBLEM.p0) if name == "of a built-in" else jax.jit(jax.vmap(statistic))(x)
    assert found == pytest.approx(stats.multinomial.pmf(x, 10, PROBLEM.p0) @ np.asarray(values), rel=1e-12)


@pytest.mark.slow  # it empties JAX's caches, which the other tests then fill again
@pytest.mark.parametrize("jit_first", [True, False])
def test_a_statistic_shares_its_numpy_arrays_with_the_users_own_jit(jit_first):
    class Model:
        weights = np.array([0.1, 0.7, 0.3])

    weigh = jax.jit(lambda x: (x * Model.weights).sum())
    if jit_first:
        weigh(jnp.ones(3))
    assert run(lambda x: weigh(x) - 1).moments[0].mean == pytest.approx(2.2, rel=1e-13)
    found = weigh(jnp.ones((2, 3)))
    assert (found.dtype, float(found)) == (np.float32, pytest.approx(2.2))


def test_an_array_that_is_float32_by_choice_empties_no_cache(compiled):
    weights = np.float32([0.1, 0.7, 0.3])
    run(lambda x: x @ weights)
    compiled.clear()
    assert run(lambda x: x @ weights).moments[0].mean == pytest.approx(3.2)
    assert compiled == []


@pytest.mark.parametrize(
    "statistic",
    [
        lambda x: x.max() / len(x),
        lambda x: x[:40].sum(),
        lambda x, p0: jnp.abs(x / 30 - p0).max() + (p0**2).sum(),
        lambda x: jnp.where(x.max() > 3, x.argmax(), 0),  # on few trials
    ],
)
def test_a_mistaken_lumpable_mark_is_refused(statistic):
    problem = jt.Problem(jt.laws.zipf(3000, 0.8), jt.laws.zipf(3000, 0.7), 30)
    with pytest.raises(ValueError, match="'rule' is marked lumpable, but is not"):
        run(jt.lumpable(statistic), problem, jt.MonteCarlo(3000))


def test_a_lumpable_statistic_with_a_monotone_last_step_has_the_same_p_value():
    def statistic(x):
        return 5 - jnp.exp(-(x * (x - 1)).sum() / 7)

    x = np.bincount([0, 0, 0, 1, 1, *range(5, 30)], minlength=3000)
    plain = jt.p_value(statistic, jt.MonteCarlo(3000), x=x, p0=jt.laws.zipf(3000, 0.8))
    assert 0.05 < plain.value < 0.5
    assert jt.p_value(jt.lumpable(statistic), jt.MonteCarlo(3000), x=x, p0=jt.laws.zipf(3000, 0.8)).value == plain.value


@pytest.mark.parametrize("method", [jt.Exact(), jt.MonteCarlo(1000)], ids=repr)
def test_a_checkpoint_serves_only_the_same_statistics_in_the_same_places(method):
    def aucs(weights, checkpoint=None):
        rules = {name: functools.partial(lambda w, x: x @ w, np.array(each)) for name, each in weights.items()}
        return {name: r.auc.value for name, r in jt.evaluate(PROBLEM, rules, method, checkpoint=checkpoint).items()}

    rising, falling, kept = [0.0, 1, 2], [2.0, 1, 0], Saves()
    aucs({"a": rising, "b": falling}, kept)
    for weights in {"a": falling, "b": rising}, {"b": falling, "a": rising}, {"a": rising, "b": [2.0, 5, 0]}:
        assert aucs(weights, Saves(kept.arrays)) == aucs(weights)
    renamed = Saves(kept.arrays)
    aucs({"c": rising, "d": falling}, renamed)
    assert renamed.count == 0


def test_a_checkpoint_serves_only_the_same_units(monkeypatch):
    kept = Saves(stop=3)
    with pytest.raises(KeyboardInterrupt):
        run(jt.stats.hoeffding, method=jt.MonteCarlo(10**6), checkpoint=kept)
    monkeypatch.setattr(tuning, "CPU", dataclasses.replace(tuning.CPU, block=2**16))
    resumed, whole = (run(jt.stats.hoeffding, method=jt.MonteCarlo(10**6), checkpoint=each) for each in (kept, None))
    np.testing.assert_equal(resumed.to_arrays(), whole.to_arrays())
