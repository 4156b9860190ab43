"""Elementwise building blocks that neither cancel nor fall apart at zero, in float32 and float64.

Most take the gap `a - b` beside `a` and `b`: callers know it more precisely than a subtraction would give it.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)  # of 1/z, 1/z³, ... in log Γ(z)


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    """The JAX settings that our 64-bit work relies on, for this thread alone. A new thread inherits none."""
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def real(values: Any) -> Array:
    """`values` in JAX's default float type, which is float64 only where that is enabled."""
    return jnp.asarray(values, dtype=float)


def horner(x: Array, coefficients: Sequence[Any]) -> Array:
    """c0 + c1 x + c2 x² + ..."""
    value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return value


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")


def _nearest_power(a: Array, b: Array) -> Array:
    """The power of two that is nearest to a/b, as what multiplying by it adds to a float's bits."""
    mantissa = jnp.finfo(a.dtype).nmant
    return (_bits(a) - _bits(b) + (1 << (mantissa - 1))) & -(1 << mantissa)


def _log_parts(a: Array, b: Array, gap: Array) -> tuple[Array, Array, Array]:
    """k, v and tail with log(a/b) = k log 2 + 2v + tail, for positive a and b.

    The floats' bit patterns give the power of two nearest to a/b, and the rest is 2 atanh(v) with
    |v| < 0.21. That is one division and no library call, so it vectorises in float64 too.
    """
    mantissa = jnp.finfo(a.dtype).nmant
    exponent = jnp.finfo(a.dtype).nexp
    shift = _nearest_power(a, b)
    # Both are brought near 1, since the difference of two tiny floats would be flushed to 0.
    lift = jnp.where(shift == 0, 0, _bits(jnp.ones((), a.dtype)) - (_bits(b) & -(1 << mantissa)))
    a, b = (lax.bitcast_convert_type(bits + lift, a.dtype) for bits in (_bits(a) - shift, _bits(b)))
    v = jnp.where(shift == 0, gap, a - b) / (a + b)
    # k is written into the low bits of a float, since converting 64-bit integers is slow without AVX-512.
    offset = jnp.asarray(2.0**mantissa + 2**exponent, a.dtype)
    k = lax.bitcast_convert_type(
        lax.shift_right_logical(shift, np.array(mantissa, shift.dtype)) ^ _bits(offset), a.dtype
    )
    terms = [2 / (2 * j + 3) for j in range(10 if mantissa > 23 else 5)]
    square = v * v
    even, odd = (horner(square * square, terms[first::2]) for first in (0, 1))  # two short chains run side by side
    return k - offset, v, v * square * (even + square * odd)


def _is_zero(x: Array) -> Array:
    return x < jnp.finfo(x.dtype).tiny  # XLA flushes denormals on some devices, so we do on all


def _quotient(a: Array, b: Array) -> Array:
    """a / b, and 0 where b is 0, with finite gradients."""
    return jnp.where(_is_zero(b), 0, a / jnp.where(_is_zero(b), 1, b))


@jax.custom_jvp
def log_ratio(a: Array, b: Array, gap: Array) -> Array:
    """log(a/b) for finite a, b ≥ 0, to full relative precision. 0/0 gives 0."""
    a, b, gap = jnp.broadcast_arrays(a, b, gap)
    k, v, tail = _log_parts(a, b, gap)
    value = k * math.log(2) + (2 * v + tail)
    value = jnp.where(_is_zero(a), jnp.where(_is_zero(b), 0, -jnp.inf), jnp.where(_is_zero(b), jnp.inf, value))
    return jnp.where(jnp.isnan(gap), gap, value)


@log_ratio.defjvp
def _log_ratio_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    a, b, _ = primals
    value = log_ratio(*primals)
    return value, jnp.where(jnp.isinf(value), 0, _quotient(tangents[0], a) - _quotient(tangents[1], b))


def log(x: Array) -> Array:
    """The natural logarithm. XLA's own calls the C library for each float64 on a CPU."""
    value = log_ratio(x, jnp.ones_like(x), x - 1)
    return jnp.where(x < 0, jnp.nan, jnp.where(x == jnp.inf, x, value))


def log1p(x: Array) -> Array:
    """log(1 + x), vectorised like `log`."""
    value = log_ratio(1 + x, jnp.ones_like(x), x)
    return jnp.where(x < -1, jnp.nan, jnp.where(x == jnp.inf, x, value))


def inverse_root(x: Array) -> Array:
    """1 / √x. XLA would turn that quotient into its own routine, which vectorises only with AVX-512."""
    return jnp.sqrt(1 / x)


def finite_or_zero(x: Array) -> Array:
    """`x` with its infinities replaced by 0."""
    return jnp.where(jnp.isinf(x), 0, x)


@jax.custom_jvp
def deviance(a: Array, b: Array, gap: Array) -> Array:
    """a log(a/b) - a + b, which is never negative, so that a sum of them cannot cancel."""
    a, b, gap = jnp.broadcast_arrays(a, b, gap)
    k, v, tail = _log_parts(a, b, gap)
    value = a * tail + jnp.where(k == 0, gap * v, a * (k * math.log(2) + 2 * v) - gap)
    value = jnp.where(_is_zero(a), b, jnp.where(_is_zero(b), jnp.inf, value))
    return jnp.where(jnp.isnan(gap), gap, value)


@deviance.defjvp
def _deviance_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    # The slope of a log a at 0 is infinite. It is taken as 0, so that empty symbols poison no gradient.
    a, b, gap = primals
    slope_b = jnp.where(_is_zero(a), 1, -_quotient(gap, b))
    return deviance(*primals), finite_or_zero(log_ratio(*primals)) * tangents[0] + slope_b * tangents[1]


def rough_deviance(a: Array, b: Array) -> Array:
    """`deviance` in a third of the steps, for float32 with b > 0, to 2⁻¹² of itself and ten roundings of a - b."""
    shift = _nearest_power(a, b)
    a_shifted = lax.bitcast_convert_type(_bits(a) - shift, a.dtype)
    v = (a_shifted - b) / (a_shifted + b)
    log_of_power = shift.astype(a.dtype) * (math.log(2) / 2**23)
    return a * (log_of_power + v * horner(v * v, [2, 2 / 3, 2 / 5])) - (a - b)


def power_deviance(a: Array, b: Array, gap: Array, power: Array) -> Array:
    """[a (a/b)^λ - a - λ(a - b)] / (λ(λ + 1)) for λ = `power`: `deviance` at 0, and its mirror image at -1."""
    mirror = power < -0.5
    a, b, gap = jnp.where(mirror, b, a), jnp.where(mirror, a, b), jnp.where(mirror, -gap, gap)
    power = jnp.where(mirror, -1 - power, power)
    ratio = finite_or_zero(log_ratio(a, b, gap))
    t = power * ratio
    small = jnp.abs(t) < 0.5
    # a (e^t - 1 - t) / λ, by its series where the difference would cancel.
    series = a * t * ratio * horner(t, [1 / math.factorial(j + 2) for j in range(14)])
    half = jnp.exp(t / 2)
    excess = jnp.where(small, series, (a * half * half - a * (1 + t)) / jnp.where(small, 1, power))
    value = (deviance(a, b, gap) + excess) / (power + 1)
    return jnp.where(_is_zero(b) & (power < 0), _quotient(a, -power), value)


def stirling_series(reciprocal: Array) -> Array:
    """log Γ(z) - (z - ½) log z + z - ½ log 2π from 1/z, within 2e-14 for z ≥ 8."""
    return reciprocal * horner(reciprocal * reciprocal, STIRLING)


def log_gamma_remainder(z: Array) -> Array:
    """log Γ(z) - z log z + z - ½ log 2π for z > 0: what is left once the terms that cancel are taken out."""
    return _remainder_plus_eight(z) - 8


@jax.custom_jvp
def _remainder_plus_eight(z: Array) -> Array:
    """By Stirling's series at z + 8. The bound on its rounding goes by its size, so the 8 that cancels is left in."""
    shifted = z + 8
    reciprocal = 1 / shifted
    rising = math.prod([(z + j) * reciprocal for j in range(8)], start=jnp.sqrt(shifted))
    return z * log_ratio(shifted, z, jnp.full_like(z, 8)) - log(rising) + stirling_series(reciprocal)


@_remainder_plus_eight.defjvp
def _remainder_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # ψ(z) - log z, by the same shift. As one step it is far quicker to compile than the derivative of each operation.
    (z,) = primals
    shifted = z + 8
    reciprocal = 1 / shifted
    slopes = [-(2 * order + 1) * term for order, term in enumerate(STIRLING)]
    series = reciprocal * (reciprocal * horner(reciprocal * reciprocal, slopes) - 0.5)
    slope = log_ratio(shifted, z, jnp.full_like(z, 8)) + series - sum(1 / (z + j) for j in range(8))
    return _remainder_plus_eight(z), slope * tangents[0]


def _halves(x: Array) -> tuple[Array, Array]:
    """The leading 12 bits of `x` and the rest, as float32. Masking bits is safe from XLA's rewrites."""
    high = lax.bitcast_convert_type(_bits(lax.stop_gradient(real(x))) & -4096, jnp.float32)
    return high, real(x - high.astype(x.dtype)) if jnp.issubdtype(x.dtype, jnp.integer) else real(x) - high


def cross(a: Array, b: Array, c: Array, d: Array) -> Array:
    """ab - cd, for integers or floats, with 35 or more bits of the products kept."""
    if real(0).dtype == jnp.float64:
        return real(a) * real(b) - real(c) * real(d)
    (a1, a0), (b1, b0), (c1, c0), (d1, d0) = map(_halves, (a, b, c, d))
    return (a1 * b1 - c1 * d1) + ((a1 * b0 + a0 * real(b)) - (c1 * d0 + c0 * real(d)))


def total(counts: Array) -> Array:
    """The sample size, with the alphabet's axis kept. Integers stay exact, whatever their width."""
    return counts.sum(axis=-1, keepdims=True, dtype=float if jnp.issubdtype(counts.dtype, jnp.floating) else int)


def residual(counts: Array, p: Array) -> Array:
    """counts - n p, to a small part of one count even in float32 at n = 1e9."""
    return cross(counts, jnp.ones((), int), total(counts), p)
