"""The laws w ∝ p0 exp(r · ψ) for white features ψ, whose moments two matrix products give for a whole tile of r."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxtest.fusion import product
from jaxtest.mismatched.basis import Basis
from jaxtest.mismatched.cholesky import MOST_UNROLLED
from jaxtest.numerics import horner

MOST_PRODUCTS = 2**24  # entries in the table of the features' pairwise products


def is_affordable(d: int, size: int) -> bool:
    """Whether the table of pairwise products is small enough to build."""
    return math.comb(d + 2, 2) * size <= MOST_PRODUCTS


def combined(rows: Array, coefficients: Array) -> Array:
    """rows.T @ coefficients. XLA's product with a transposed matrix is several times slower on a CPU."""
    if len(rows) > MOST_UNROLLED:
        return product(rows.T, coefficients)
    return functools.reduce(jnp.add, map(jnp.outer, rows, coefficients, strict=True))


class Family(NamedTuple):
    """The tables that all lanes share."""

    white: Array  # [d, |A|]
    ranges: Array  # [d]: of each feature's values
    products: Array  # p0 times the product of each pair from 1, ψ_1, ..., ψ_d, in the order of an upper triangle
    at_p0: Array  # the second moments under p0, where a dependent row has a variance of 1 too

    @classmethod
    def of(cls, basis: Basis) -> Family:
        d = len(basis.white)
        white = basis.white[:, d:]
        functions, (first, second) = jnp.vstack([jnp.ones_like(basis.p0), white]), np.triu_indices(d + 1)
        products = basis.p0 * functions[first] * functions[second]
        at_p0 = products[d + 1 :].sum(axis=1) + jnp.diag(~basis.present)[np.triu_indices(d)]
        return cls(white, jnp.ptp(white, axis=1), products, at_p0[:, None])

    def astype(self, dtype: Any) -> Family:
        return jax.tree.map(lambda array: array.astype(dtype), self)

    def first_order(self) -> Family:
        """The same, but that it gives no second moments."""
        return self._replace(products=self.products[: len(self.white) + 1], at_p0=self.at_p0[:0])

    def start(self, target: Array) -> Array:
        """A guess at the r whose means are `target` [d, lanes].

        To first order the fit is w = p0 (1 + z). The nearest f to log(1 + z) ≈ z / (1 + z/2) is a step closer.
        """
        z = combined(self.white, target)
        return product(self.products[1 : len(target) + 1], z / (1 + jnp.maximum(z, -1) / 2))

    def moments(self, r: Array) -> tuple[Array, Array, Array]:
        """p0(exp f) - 1, and under w the means and a triangle of second moments."""
        d = len(r)
        # Working with exp(f) - 1, and the moments' change from those of p0, keeps values near 1e-10 accurate.
        change = product(self.products, _expm1(combined(self.white, r)))
        scale = 1 / (1 + change[0])
        return change[0], change[1 : d + 1] * scale, (change[d + 1 :] + self.at_p0) * scale

    def reach(self, step: Array) -> Array:
        """A bound on how much a `step` in r changes any log probability."""
        return product(self.ranges.astype(step.dtype), jnp.abs(step))


def _expm1(f: Array) -> Array:
    """exp(f) - 1 as 2^k (exp(x) - 1) + 2^k - 1 with |x| < 0.35, in a third of the time of XLA's own."""
    kind = jnp.finfo(f.dtype)
    f = jnp.clip(f, -0.68 * kind.maxexp, 0.68 * kind.maxexp)
    k = jnp.round(f / math.log(2))
    x = f - k * math.log(2)
    exponent = lax.bitcast_convert_type(k + (2.0**kind.nmant + kind.maxexp - 1), f"int{kind.bits}")
    power = lax.bitcast_convert_type(exponent << kind.nmant, f.dtype)
    # Short chains of products run side by side.
    square, terms = x * x, [1 / math.factorial(j) for j in range(2, 14 if kind.bits == 64 else 8)]
    a, b, c, d = (horner(square * square, terms[first::4]) for first in range(4))
    return power * (x + square * (a + x * b + square * (c + x * d))) + (power - 1)
