"""The mismatched divergence and its test statistic: validation, broadcasting and gradients."""

import functools
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.typing import DTypeLike

from jaxtest.calls import as_operand, check_one_alphabet, nan_when
from jaxtest.checks import as_numbers, is_traced
from jaxtest.features import check_size
from jaxtest.labels import align, unlabelled
from jaxtest.mismatched.newton import Optimizer, is_newton
from jaxtest.mismatched.solver import Solution, solve
from jaxtest.numerics import finite_or_zero, in_float64


class Fit(NamedTuple):
    """What `fit_mismatched` returns.

    Attributes:
        value: The mismatched divergence [...], in nats. It is NaN where the fit did not converge.
        r: The coefficients [..., d] of the features, NaN where `value` is. Where the supremum is not attained, `r`
            comes within rounding of it; where it is infinite, `r` is 0. With dependent features, `r` is one maximiser
            of many.
        status: How each fit ended [...], as the integers of `Status`.

    Examples:
        >>> value, r, status = fit_mismatched([0.1, 0.2, 0.7], [1 / 3, 1 / 3, 1 / 3], [[0, 1, 2]])
        >>> value.shape, r.shape, int(status)
        ((), (1,), 0)
    """

    value: Array
    r: Array
    status: Array


def fit_mismatched(q: Any, p0: Any, features: Any, *, optimizer: Optimizer | None = None) -> Fit:
    """The mismatched divergence sup_r q(f) - log p0(exp f), over f = r · features (thesis, 2.23 and 2.26).

    The leading axes of the three arrays broadcast. The work is done in float64 whatever JAX's setting. The value has
    first derivatives in all three arrays, by the envelope theorem; `r` is held constant.

    Args:
        q: The law [..., |A|] to measure.
        p0: The law [..., |A|] of the null hypothesis.
        features: Functions of the symbol [..., d, |A|], one in each row. Only their span matters to the value.
        optimizer: Any optax optimiser. The default is `newton()`.

    Returns:
        A `Fit` of the value, the coefficients r and a `Status`. A fit that fails gives NaN, and raises nothing.

    Raises:
        ValueError: If `q` or `p0` is not a law, the alphabets differ, the features are too many or not finite, or
            `optimizer` is not an optimiser. Under `jit`, a negative or infinite entry gives NaN instead.
        NotImplementedError: If a second derivative is taken.

    Examples:
        >>> fit = fit_mismatched([0.1, 0.2, 0.7], [1 / 3, 1 / 3, 1 / 3], [[0, 1, 2]])
        >>> print(f"{fit.value:.4f} {fit.r[0]:.4f} {int(fit.status)}")
        0.2917 1.0599 0
    """
    return _checked_fit("q", q, p0, features, optimizer)


@nan_when("its fit does not converge; try fewer features, or ones that differ more where the samples fall")
def mismatched(x: Any, p0: Any, *, features: Any, optimizer: Optimizer | None = None) -> Array:
    """The mismatched test's statistic D^MM(x/n ‖ p0), for counts `x` [..., |A|] (thesis, 2.24).

    It is Hoeffding's statistic, seen only through `features` [d, |A|]. Under p0, 2n times it tends to χ² with
    `theory.degrees_of_freedom(p0, features)` degrees.

    Args:
        x: The counts [..., |A|] of the test sample.
        p0: The law [..., |A|] of the null hypothesis.
        features: Functions of the symbol [d, |A|], one in each row. Only their span matters.
        optimizer: Any optax optimiser. The default is `newton()`.

    Returns:
        The statistic [...], in nats. It is NaN if the fit does not converge.

    Raises:
        ValueError: If an argument is invalid, as for `fit_mismatched`.
        NotImplementedError: If a second derivative is taken.

    Examples:
        >>> print(f"{mismatched([1.0, 2.0, 7.0], [1 / 3, 1 / 3, 1 / 3], features=[[0, 1, 2]]):.4f}")
        0.2917
    """
    return _checked_fit("x", x, p0, features, optimizer).value


def _checked_fit(name: str, weights: Any, p0: Any, features: Any, optimizer: Optimizer | None) -> Fit:
    """Checks the arguments and fits. `name` is what messages call `weights`."""
    if is_traced(features):
        features = jnp.asarray(features)
    given = align({name: as_operand(name, weights), "p0": as_operand("p0", p0), "features": features})
    operands = {name: unlabelled(given[name]), "p0": unlabelled(given["p0"])}
    check_one_alphabet(operands)
    features = _as_features(given["features"], operands["p0"].shape[-1])
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(f"optimizer must be an optax optimiser, such as optax.lbfgs(), not {optimizer!r:.80}")
    dtype = jnp.result_type(float)
    # An eager `vmap` may hold a float64 NumPy array under a float32 label. The copy converts it while that still holds.
    arrays = [jnp.copy(array) if is_traced(array) else array for array in (*operands.values(), features)]
    with in_float64():
        return _fit(*arrays, None if is_newton(optimizer) else optimizer, dtype)


def _as_features(values: Any, size: int) -> Array | np.ndarray:
    features: Any = values if is_traced(values) else as_numbers("features", values)
    if features.ndim == 1:
        features = features[None]
    if features.ndim == 0 or features.shape[-1] != size or features.shape[-2] == 0:
        raise ValueError(
            f"features must be [d, {size}], a row for each function and a column for each symbol, "
            f"but has shape {np.shape(values)}"
        )
    check_size(*features.shape[-2:])
    if not is_traced(features) and not np.isfinite(features).all():
        raise ValueError("features holds NaN or an infinite entry")
    return features


@functools.partial(jax.jit, static_argnums=(3, 4))
def _fit(weights: Array, p0: Array, features: Array, optimizer: Optimizer | None, dtype: DTypeLike) -> Fit:
    one = functools.partial(_fit_one, optimizer, dtype)
    return Fit(*jnp.vectorize(one, signature="(a),(a),(d,a)->(),(d),()")(weights, p0, features))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _fit_one(
    optimizer: Optimizer | None, dtype: DTypeLike, weights: Array, p0: Array, features: Array
) -> tuple[Array, ...]:
    """The fields of one trial's `Fit`."""
    return solve(weights, p0, features, optimizer, dtype)[:3]


@functools.partial(_fit_one.defjvp, symbolic_zeros=True)
def _envelope(
    optimizer: Optimizer | None,
    dtype: DTypeLike,
    primals: tuple[Array, ...],
    tangents: tuple[Array | SymbolicZero, ...],
) -> tuple[tuple[Array, ...], tuple[Any, ...]]:
    """At the maximum the objective is flat in r, so the value's derivative is the objective's with r held still."""
    fit = _solve_once(optimizer, dtype, *primals)
    # As in the other divergences, an infinite slope counts as 0, so that an empty symbol poisons no gradient.
    slopes = (finite_or_zero(fit.gradient_q), finite_or_zero(fit.gradient_p0), jnp.outer(fit.r, fit.residual))
    change = sum(
        (slope * tangent.astype(dtype)).sum()
        for slope, tangent in zip(slopes, tangents, strict=True)
        if not isinstance(tangent, SymbolicZero)
    )
    return fit[:3], (change, jnp.zeros_like(fit.r), np.zeros((), jax.dtypes.float0))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _solve_once(optimizer: Optimizer | None, dtype: DTypeLike, weights: Array, p0: Array, features: Array) -> Solution:
    """`solve` within the rule for the first derivative, where differentiating again is an error."""
    return solve(weights, p0, features, optimizer, dtype)


@_solve_once.defjvp
def _refuse_second_derivative(*_: object) -> NoReturn:
    raise NotImplementedError("the mismatched divergence has first derivatives only: a second would need that of r")
