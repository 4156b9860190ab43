"""The mismatched fit against independent solutions. Most cases share one shape, and so one compilation."""

import itertools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import optax
import pytest
from scipy.optimize import linprog
from scipy.special import logsumexp, rel_entr

from jaxtest import Status, features, fit_mismatched, laws, stats
from jaxtest.mismatched import newton
from jaxtest.mismatched.basis import basis_of
from jaxtest.mismatched.exponential_family import ExponentialFamily
from jaxtest.mismatched.float32 import fit_in_float32

SIZE, ROWS, LANES = 8, 7, 330
POWERS = np.arange(SIZE, dtype=float) ** np.arange(1, ROWS + 1)[:, None]
NULLS = {
    "uniform": laws.uniform(SIZE),
    "zipf": laws.zipf(SIZE, 3),
    "dirichlet": laws.dirichlet(SIZE, 0.2, 1),
    "tiny": np.array([0.3, 1e-300, 0.2, 1e-40, 0.1, 0.4, 1e-20, 1e-300]),
}
ZEROS = np.array([0, 0.3, 0.2, 0, 0.1, 0.25, 0.15, 0])
every_null = pytest.mark.parametrize("p0", NULLS.values(), ids=NULLS)


def fit(q, p0, basis):
    """`fit_mismatched` in float64, with rows of zeros and repeated trials to fill the shared shape."""
    q, basis = np.atleast_2d(q), np.atleast_2d(basis)
    padded = np.vstack([basis, np.zeros((ROWS - len(basis), SIZE))])
    with jax.enable_x64(True):
        value, r, status = map(np.asarray, fit_mismatched(np.resize(q, (LANES, SIZE)), p0, padded))
    return value[: len(q)], r[: len(q), : len(basis)], status[: len(q)]


def types(p0, seed=0):
    """Empirical laws at every scale of n, half of them drawn far from p0."""
    rng = np.random.default_rng(seed)
    n = rng.choice([1, 2, 5, 20, 1000, 10**9], LANES)
    sources = np.where(rng.random((LANES, 1)) < 0.5, p0, rng.dirichlet(np.full(SIZE, 0.3), LANES))
    return rng.multinomial(n, sources) / n[:, None]


def precise(weights, p0, basis, start):
    """The maximum as a root of the gradient, at 50 digits. Concavity makes the start immaterial."""
    assert np.all(np.abs(start) < 1e4)  # or the search for a root may never end
    with mpmath.workdps(50):
        q, p0, basis = (mpmath.matrix(np.asarray(each, float).tolist()) for each in (weights, p0, basis))
        target, p0 = basis * q / sum(q), p0 / sum(p0)

        def tilted(r):
            return mpmath.matrix([p * mpmath.exp(f) for p, f in zip(p0, basis.T * mpmath.matrix(r), strict=True)])

        r = mpmath.findroot(lambda *r: list(basis * tilted(r) / sum(tilted(r)) - target), [float(x) for x in start])
        return float((r.T * target)[0] - mpmath.log(sum(tilted(r)))), np.array(r.tolist(), float).ravel()


@pytest.mark.slow
@every_null
@pytest.mark.parametrize("d", [2, 5])
def test_value_and_r_match_a_high_precision_root(p0, d):
    q = np.random.default_rng(d).dirichlet(np.ones(SIZE), 2)
    for law, value, r, status in zip(q, *fit(q, p0, POWERS[:d]), strict=True):
        expected, root = precise(law, p0, POWERS[:d], r)
        assert status == Status.CONVERGED
        assert value == pytest.approx(expected, rel=1e-11)
        np.testing.assert_allclose(r, root, rtol=1e-5)


@jax.jit
def fit_in_haste(q, p0, rows):
    form = basis_of(p0, rows)
    shared = ExponentialFamily.of(form)
    r, value, status = fit_in_float32(shared, shared.whitened @ q.T, 128)
    return value, (form.whitened[:, : len(rows)].T @ r).T / form.scale, status


@pytest.mark.slow
@pytest.mark.parametrize("p0", [*NULLS.values(), ZEROS], ids=[*NULLS, "zeros"])
@pytest.mark.parametrize("d", [2, 5])
def test_what_float32_finds_is_as_precise_as_the_rest(x64, p0, d):
    rng, n = np.random.default_rng(d), np.resize([3, 30, 300, 10**4], (LANES, 1))
    nearby = p0 * rng.uniform(0.3, 1, (LANES, SIZE))
    q = rng.multinomial(n[:, 0], nearby / nearby.sum(axis=1, keepdims=True)) / n
    value, r, status = map(np.asarray, fit_in_haste(q, p0, np.vstack([POWERS[:d], np.zeros((5 - d, SIZE))])))
    done, (expected, _, expected_status) = status == Status.CONVERGED, fit(q, p0, POWERS[:d])
    assert (expected_status[done] == Status.CONVERGED).all()
    np.testing.assert_allclose(value[done], expected[done], rtol=5e-12, atol=1e-17)
    if d < np.sum(p0 > 0.01):  # or the samples seldom lie inside the hull
        assert done.mean() > 0.4
        lane = done.argmax()
        exact, root = precise(q[lane], p0, POWERS[:d], r[lane, :d])
        assert value[lane] == pytest.approx(exact, rel=2e-12)
        np.testing.assert_allclose(r[lane, :d], root, rtol=1e-6)


def test_the_loaded_die_of_cover_and_thomas():
    # Elements of Information Theory, example 11.5.1: a mean of 4 costs 0.0624 bits, with r = 0.2519 bits.
    value, r, _ = fit([0, 0, 0.5, 0, 0.5, 0, 0, 0], np.r_[np.full(6, 1 / 6), 0, 0], np.arange(1, 9))
    np.testing.assert_allclose(np.r_[value, r[0]] / np.log(2), [0.0624, 0.2519], atol=1e-4)


@every_null
def test_value_grows_with_the_basis_from_zero_to_the_divergence(p0):
    q = types(p0)
    values = np.array([fit(q, p0, features.polynomial(SIZE, d))[0] for d in range(1, SIZE)])
    assert (values >= 0).all()
    assert (np.diff(values, axis=0) >= -1e-10 * values[1:] - 1e-15).all()
    np.testing.assert_allclose(values[-1], rel_entr(q, p0).sum(axis=1), rtol=1e-10, atol=1e-15)


@every_null
def test_a_basis_holding_the_log_ratio_loses_nothing(p0):
    rng = np.random.default_rng(1)
    for q in rng.dirichlet(np.ones(SIZE), 5):
        value, r, _ = fit(q, p0, np.vstack([features.log_ratios(p0, q), rng.normal(size=SIZE)]))
        assert value[0] == pytest.approx(rel_entr(q, p0).sum(), rel=1e-11)
        np.testing.assert_allclose(r[0], [1, 0], atol=1e-6)


@every_null
def test_indicators_give_the_divergence_of_the_cells(p0):
    q, cells = types(p0), features.indicators([0, 1, 1, 2, 0, 3, 3, 2])
    expected = rel_entr(q @ cells.T, cells @ p0).sum(axis=1)
    np.testing.assert_allclose(fit(q, p0, cells)[0], expected, rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize("p0", [*NULLS.values(), ZEROS], ids=[*NULLS, "zeros"])
@pytest.mark.parametrize("basis", [POWERS[:3], np.vstack([POWERS[0], POWERS[0] > 5])], ids=["cubic", "flat face"])
def test_only_the_span_matters(p0, basis):
    rng, q = np.random.default_rng(2), types(p0)
    expected = fit(q, p0, basis)[0]
    mixed = rng.normal(size=(len(basis) + 2, len(basis))) @ basis + rng.normal(size=(len(basis) + 2, 1))
    rescaled = basis * np.array([1e200, 1e-200, -3])[: len(basis), None]
    for form in (mixed, rescaled, basis + 1e6, np.vstack([np.full(SIZE, 0.1), basis, basis])):
        np.testing.assert_allclose(fit(q, p0, form)[0], expected, rtol=1e-7, atol=1e-14)


def test_r_attains_or_approaches_the_value_in_the_users_basis():
    p0, q = NULLS["zipf"], types(NULLS["zipf"])
    basis = np.vstack([1e3 * POWERS[0] + 7, np.ones(SIZE), POWERS[1], POWERS[0] - POWERS[1]])
    value, r, _ = fit(q, p0, basis)
    f = r @ basis
    np.testing.assert_allclose((q * f).sum(axis=1) - logsumexp(f, b=p0, axis=1), value, atol=1e-9)


def status_by_linear_programming(q, p0, basis):
    """How far above 0 a law on p0's support with q's moments can keep every probability."""
    rows = np.vstack([np.ones(SIZE), basis])
    columns = rows[:, p0 > 0]
    best = linprog([0] * columns.shape[1] + [-1], A_eq=np.c_[columns, columns.sum(axis=1)], b_eq=rows @ q)
    return Status.INFINITE if best.status == 2 else Status.CONVERGED if -best.fun > 1e-9 else Status.UNATTAINED


@pytest.mark.slow
@pytest.mark.parametrize(
    ("p0", "basis", "outcomes"),
    [
        (NULLS["zipf"], POWERS[:4], 2),
        (ZEROS, POWERS[:2], 3),
        (ZEROS, [POWERS[0], [1, 0, 0, -1, 0, 0, 0, 0]], 3),  # a row that is constant on the support
    ],
)
def test_status_agrees_with_linear_programming_on_every_type(p0, basis, outcomes):
    q = np.array([np.bincount(s, minlength=SIZE) for s in itertools.combinations_with_replacement(range(SIZE), 4)]) / 4
    value, _, status = fit(q, p0, basis)
    assert status.tolist() == [status_by_linear_programming(law, p0, basis) for law in q]
    assert len(set(status)) == outcomes
    np.testing.assert_array_equal(np.isinf(value), status == Status.INFINITE)


def test_on_a_face_the_fit_is_that_of_p0_restricted_to_it():
    p0, q = NULLS["zipf"], np.array([0.5, 0.1, 0, 0.4, 0, 0, 0, 0])
    value, r, status = fit(q, p0, [POWERS[0], POWERS[0] > 4])
    within, _ = precise(q[:5], p0[:5], POWERS[:1, :5], r[0, :1])
    assert status[0] == Status.UNATTAINED
    assert value[0] == pytest.approx(within - np.log(p0[:5].sum()), rel=1e-12)


def test_a_distant_unseen_symbol_does_not_end_the_fit_early():
    p0, q = NULLS["uniform"], np.array([0.3, 0.2, 0.2, 0.1, 0.1, 0.05, 0.05, 0])
    value, _, _ = fit(q, p0, np.r_[np.arange(7), 1e8])
    within, _ = precise(q[:7], p0[:7], POWERS[:1, :7], [0])
    assert value[0] == pytest.approx(within - np.log(7 / 8), rel=1e-6)


def test_a_trial_does_not_depend_on_its_neighbours():
    p0, q = NULLS["zipf"], types(NULLS["zipf"])
    np.testing.assert_allclose(fit(q[::-1], p0, POWERS[:4])[0][::-1], fit(q, p0, POWERS[:4])[0], rtol=5e-12)


def test_a_basis_of_constants_gives_zero():
    value, r, status = fit(types(ZEROS), ZEROS, np.full((2, SIZE), 0.1))
    assert not value.any()
    assert not r.any()
    assert (status == Status.CONVERGED).all()


@pytest.mark.slow
def test_gradients_match_finite_differences():
    rng = np.random.default_rng(3)
    point = [rng.dirichlet(np.full(SIZE, 5)), NULLS["zipf"], rng.normal(size=(2, SIZE))]
    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(lambda *args: fit_mismatched(*args).value, (0, 1, 2)))
        gradients = [np.asarray(each) for each in gradient(*point)]
        on_a_face = gradient(np.eye(SIZE)[0], NULLS["tiny"], POWERS[:2])
        infinite = gradient(np.eye(SIZE)[0], ZEROS, POWERS[:2])
    for index, slope in enumerate(gradients):
        step = 1e-6 * rng.normal(size=slope.shape) * point[index]
        up, down = (fit(*point[:index], point[index] + sign * step, *point[index + 1 :])[0] for sign in (1, -1))
        assert (slope * step).sum() == pytest.approx((up - down)[0] / 2, rel=1e-5)
    assert all(np.isfinite(each).all() for each in on_a_face)
    assert not any(np.any(np.asarray(each)) for each in infinite)


def test_a_second_derivative_is_refused_rather_than_wrong():
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        jax.eval_shape(jax.hessian(lambda q: fit_mismatched(q, ZEROS, POWERS[:2]).value), ZEROS)


@pytest.mark.slow
def test_float32_is_right_at_a_billion_samples_under_jit_vmap_and_grad():
    p0 = np.array([3, 1, 4, 1, 5, 9, 2, 7], np.float32) / 32
    collinear = np.float32([POWERS[0], POWERS[0] + 2.0**-18 * np.array([1, -1, 2, 0, -2, 1, 0, 1]), POWERS[2]])
    mixed = np.float32(np.random.default_rng(4).normal(size=(3, 2)) @ POWERS[:2])  # dependent but for rounding
    x = np.random.default_rng(5).multinomial(10**9, np.float64(p0), 2)

    def statistic(x, p0, basis):
        return stats.mismatched(x, p0, features=basis)

    over_trials = jax.vmap(jax.value_and_grad(statistic, 1), (0, None, None))
    values, slopes = jax.jit(jax.vmap(over_trials, (None, None, 0)))(x, p0, np.stack([collinear, mixed]))
    assert values.dtype == slopes.dtype == jnp.float32
    for index, basis in enumerate([collinear, mixed[:2]]):
        for counts, value, slope in zip(x, values[index], slopes[index], strict=True):
            expected, r = precise(counts, p0, basis, np.zeros(len(basis)))
            f = r @ basis
            assert value == pytest.approx(expected, rel=1e-5, abs=0)
            np.testing.assert_allclose(slope, f @ p0 - f, atol=1e-3 * np.ptp(f))


@pytest.mark.slow
def test_eager_vmap_takes_numpy_counts_and_marks_impossible_ones():
    x = np.array([[7, 2, 1], [-1, -1, -1], [0, 0, 0]])
    values = jax.vmap(lambda x: stats.mismatched(x, [0.2, 0.3, 0.5], features=[1, 0, 0]))(x)
    np.testing.assert_allclose(values, [rel_entr([0.7, 0.3], [0.2, 0.8]).sum(), np.nan, np.nan], rtol=1e-6)


@pytest.mark.slow
def test_leading_axes_broadcast():
    def shapes(*args):
        return [each.shape for each in jax.eval_shape(fit_mismatched, *(np.ones(shape) for shape in args))]

    assert shapes((5, 1, 3), (4, 3), (2, 3)) == [(5, 4), (5, 4, 2), (5, 4)]
    assert shapes((0, 3), (3,), (3,)) == [(0,), (0, 1), (0,)]


def test_strict_promotion_and_cuda_lowering():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        function = jax.jit(jax.grad(lambda p0, x: stats.mismatched(x, p0, features=POWERS[:2])))
        exported = jax.export.export(function, platforms=["cuda"])(ZEROS, np.ones(SIZE, np.int32))
    assert exported.out_avals[0].dtype == jnp.float32


@pytest.mark.slow
def test_a_full_basis_too_large_to_unroll():
    rng, p0 = np.random.default_rng(6), laws.zipf(30, 1)
    q = np.vstack([rng.multinomial(n, p0, 20) / n for n in (30, 3000)])
    np.testing.assert_allclose(
        fit_mismatched(q, p0, features.polynomial(30, 29)).value, rel_entr(q, p0).sum(axis=1), rtol=1e-6
    )


@pytest.mark.slow
def test_data_in_a_corner_of_a_long_alphabet_give_the_right_value_or_none():
    # The first 8 symbols are a face that polynomials of degree 8 resolve in full, so nothing is lost.
    rng, p0 = np.random.default_rng(7), laws.geometric(100, 0.5)
    q = np.pad(laws.from_weights(1 + rng.multinomial(300, laws.geometric(8, 0.5), 24)), ((0, 0), (0, 92)))
    powers = (np.arange(100) / 99) ** np.arange(1, 9)[:, None]
    crowded = features.polynomial(1000, 8)[:, np.r_[:50, 50:1000:19]]  # these differ there by less than their rounding
    with jax.enable_x64(True):
        ready, raw, blurred = (fit_mismatched(q, p0, each) for each in (features.polynomial(100, 8), powers, crowded))
    np.testing.assert_allclose([ready.value, raw.value], 2 * [rel_entr(q, p0).sum(axis=1)], rtol=1e-5)
    assert np.isnan(np.asarray(blurred.value)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("optimizer", "reaches_faces"),
    [(optax.lbfgs(), True), pytest.param(optax.adam(0.05), False, marks=pytest.mark.slow)],
    ids=["lbfgs", "adam"],
)
def test_other_optimizers_agree_or_give_no_number(optimizer, reaches_faces):
    p0, q = NULLS["uniform"], types(NULLS["uniform"])[:40]
    expected, _, expected_status = fit(q, p0, POWERS[:3])
    with jax.enable_x64(True):
        value, r, status = map(np.asarray, fit_mismatched(q, p0, POWERS[:3], optimizer=optimizer))
    failed = status == Status.NOT_CONVERGED
    assert not failed[expected_status == Status.CONVERGED].any()
    assert failed.any() != reaches_faces
    assert np.isnan(value[failed]).all()
    assert np.isnan(r[failed]).all()
    np.testing.assert_array_equal(status[~failed], expected_status[~failed])
    np.testing.assert_allclose(value[~failed], expected[~failed], rtol=1e-9)


def test_newton_may_be_passed_by_name():
    q, basis = types(ZEROS), np.vstack([POWERS[:2], np.zeros((ROWS - 2, SIZE))])
    with jax.enable_x64(True):
        value = np.asarray(fit_mismatched(q, ZEROS, basis, optimizer=newton()).value)
    np.testing.assert_array_equal(value, fit(q, ZEROS, basis)[0])


def test_newton_steps_back_when_the_loss_rises():
    optimizer, gradient = newton(), jnp.array([-0.01])
    step, state = optimizer.update(gradient, optimizer.init(gradient), value=jnp.array(1.0), solve=lambda g: g)
    back, _ = optimizer.update(gradient, state, value=jnp.array(2.0), solve=lambda g: g)
    np.testing.assert_allclose([step[0], step[0] + back[0]], [0.01, 0.01 / 3], rtol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": POWERS[:2].T}, r"features must be \[d, 8\]"),
        ({"features": np.zeros((0, SIZE))}, r"features must be \[d, 8\]"),
        ({"features": "cubic"}, "features must be an array of real numbers"),
        ({"features": np.full(SIZE, np.inf)}, "features holds NaN or an infinite entry"),
        ({"features": np.ones((2000, SIZE))}, "the limit is"),
        ({"q": np.ones(SIZE)}, "q must sum to 1"),
        ({"p0": [0.5, 0.5]}, "the same length"),
        ({"optimizer": optax.adam}, "optimizer must be an optax optimiser"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        fit_mismatched(**{"q": ZEROS, "p0": ZEROS, "features": POWERS} | change)
