"""The laws w ∝ p0 exp(r · ψ) for whitened features ψ, whose moments two matrix products give for a whole tile of r."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxtest.fusion import product
from jaxtest.mismatched.basis import Basis
from jaxtest.mismatched.cholesky import MOST_UNROLLED
from jaxtest.numerics import horner

MOST_PRODUCTS = 2**24  # entries in the table of the features' pairwise products
LARGEST_EXPONENT = 0.68  # times a float's largest binary exponent: just under log 2, so that exp(f) stays finite
TAYLOR_DEGREE = {32: 7, 64: 13}  # by a float's bits: enough for exp(x) - 1 where |x| ≤ log(2) / 2


def is_affordable(d: int, size: int) -> bool:
    """Whether the table of pairwise products is small enough to build."""
    return math.comb(d + 2, 2) * size <= MOST_PRODUCTS


def combined(rows: Array, coefficients: Array) -> Array:
    """rows.T @ coefficients. XLA's product with a transposed matrix is several times slower on a CPU."""
    if len(rows) > MOST_UNROLLED:
        return product(rows.T, coefficients)
    return functools.reduce(jnp.add, map(jnp.outer, rows, coefficients, strict=True))


class ExponentialFamily(NamedTuple):
    """The tables that all lanes share."""

    whitened: Array  # [d, |A|]: the values of ψ
    ranges: Array  # [d]: of each feature's values
    products: Array  # p0 times the product of each pair from 1, ψ_1, ..., ψ_d, in the order of an upper triangle
    at_p0: Array  # the second moments under p0, where a dependent row has a variance of 1 too

    @classmethod
    def of(cls, basis: Basis) -> ExponentialFamily:
        d = len(basis.whitened)
        whitened = basis.whitened[:, d:]
        functions = jnp.vstack([jnp.ones_like(basis.p0), whitened])
        first, second = np.triu_indices(d + 1)
        products = basis.p0 * functions[first] * functions[second]
        at_p0 = products[d + 1 :].sum(axis=1) + jnp.diag(~basis.independent)[np.triu_indices(d)]
        return cls(whitened, jnp.ptp(whitened, axis=1), products, at_p0[:, None])

    def astype(self, dtype: DTypeLike) -> ExponentialFamily:
        return jax.tree.map(lambda array: array.astype(dtype), self)

    def first_order(self) -> ExponentialFamily:
        """A cheaper copy, whose `moments` leaves out the second moments."""
        return self._replace(products=self.products[: len(self.whitened) + 1], at_p0=self.at_p0[:0])

    def start(self, target: Array) -> Array:
        """A guess at the r whose means are `target` [d, lanes].

        To first order the fit is w = p0 (1 + z). The nearest f to log(1 + z) ≈ z / (1 + z/2) is a step closer.
        """
        z = combined(self.whitened, target)
        return product(self.products[1 : len(target) + 1], z / (1 + jnp.maximum(z, -1) / 2))

    def moments(self, r: Array) -> tuple[Array, Array, Array]:
        """p0(exp f) - 1, and under w the means and a triangle of second moments."""
        d = len(r)
        # Working with exp(f) - 1, and the moments' change from those of p0, keeps values near 1e-10 accurate.
        change = product(self.products, _expm1(combined(self.whitened, r)))
        scale = 1 / (1 + change[0])
        return change[0], change[1 : d + 1] * scale, (change[d + 1 :] + self.at_p0) * scale

    def max_change(self, step: Array) -> Array:
        """A bound on how much a `step` in r changes any log probability."""
        return product(self.ranges.astype(step.dtype), jnp.abs(step))


def _expm1(f: Array) -> Array:
    """exp(f) - 1 as 2^k (exp(x) - 1) + 2^k - 1 with |x| < 0.35, in a third of the time of XLA's own."""
    kind = jnp.finfo(f.dtype)
    f = jnp.clip(f, -LARGEST_EXPONENT * kind.maxexp, LARGEST_EXPONENT * kind.maxexp)
    k = jnp.round(f / math.log(2))
    x = f - k * math.log(2)
    # Adding 2^nmant moves k, with the exponent's bias, into the lowest bits. Shifting them up then spells 2^k.
    exponent = lax.bitcast_convert_type(k + (2.0**kind.nmant + kind.maxexp - 1), f"int{kind.bits}")
    power = lax.bitcast_convert_type(exponent << kind.nmant, f.dtype)
    square = x * x
    terms = [1 / math.factorial(j) for j in range(2, TAYLOR_DEGREE[kind.bits] + 1)]
    # The Taylor series as four polynomials in x⁴, which a processor evaluates side by side.
    a, b, c, d = (horner(square * square, terms[first::4]) for first in range(4))
    return power * (x + square * (a + x * b + square * (c + x * d))) + (power - 1)
