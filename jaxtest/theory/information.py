"""Divergences between laws held as logs, in NumPy. They share no code with the engine, which they check."""

from collections.abc import Callable

import numpy as np
lazy from scipy.optimize.elementwise import find_root
lazy from scipy.special import expit, log_expit

from jaxtest.theory.inputs import Floats

_TOLERANCES = {"xatol": 1e-14, "xrtol": 1e-13}  # any tighter, and the solver chases rounding errors
_SERIES_REACH = 1e-4  # of a log ratio, under which three terms of a series lose less than the closed form does


def log_sum(logs: Floats) -> Floats:
    """log Σ exp(logs) over the last axis; -inf where every term is."""
    top = np.nan_to_num(logs.max(-1), neginf=0.0)
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(logs - top[..., None]).sum(-1))


def normalised(logs: Floats) -> Floats:
    """The log of the law proportional to exp(logs)."""
    return logs - log_sum(logs)[..., None]


def log_ratio(log_p: Floats, log_q: Floats) -> Floats:
    """log(p/q), and 0 where both vanish."""
    with np.errstate(invalid="ignore"):
        return np.where(log_p == log_q, 0.0, log_p - log_q)


def log_mix(odds: Floats, x: Floats) -> Floats:
    """log(w + (1 - w) e^x) for log(w / (1 - w)) = odds, with full relative precision near 0."""
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        excess = expit(-odds) * np.expm1(x)
        return np.where(np.abs(excess) < 0.5, np.log1p(excess), np.logaddexp(log_expit(odds), log_expit(-odds) + x))


def kl(log_p: Floats, log_q: Floats) -> Floats:
    """D(p‖q)."""
    return _deviance(log_p, log_q, log_ratio(log_p, log_q))


def _deviance(log_p: Floats, log_q: Floats, x: Floats) -> Floats:
    """Σ (p x - p + q) for x = log(p/q). No term is negative, so close laws lose nothing to cancellation."""
    p, q = np.exp(log_p), np.exp(log_q)
    with np.errstate(over="ignore", invalid="ignore"):
        near = np.where(np.abs(x) < _SERIES_REACH, x * x / 2 * (1 - x / 3 + x * x / 12), x + np.expm1(-x))
        terms = np.where(x > -1, p * near, p * x - p + q)
    return np.where(x == -np.inf, q, np.where(x == np.inf, np.inf, terms)).sum(-1)


def variance(log_p: Floats, values: Floats) -> Floats:
    """The variance of `values` under p; they must be finite on its support."""
    p = np.exp(log_p)
    values = np.where(p > 0, values, 0.0)
    return (p * (values - (p * values).sum(-1, keepdims=True)) ** 2).sum(-1)


def against_mixture(log0: Floats, log1: Floats, log_k: Floats) -> tuple[Floats, Floats]:
    """log(p0/m) and log(p1/m) for m = (K p0 + p1) / (1 + K)."""
    x = log_ratio(log1, log0)
    odds = log_k[..., None]
    return -log_mix(odds, x), -log_mix(-odds, -x)


def jensen_shannon(log0: Floats, log1: Floats, log_k: Floats) -> Floats:
    """K D(p0‖m) + D(p1‖m) for m = (K p0 + p1) / (1 + K)."""
    x0, x1 = against_mixture(log0, log1, log_k)
    log_m = np.logaddexp(log0 + log_expit(log_k)[..., None], log1 + log_expit(-log_k)[..., None])
    return np.exp(log_k) * _deviance(log0, log_m, x0) + _deviance(log1, log_m, x1)


def root(function: Callable[..., Floats], low: Floats | float, high: Floats | float, *arrays: Floats) -> Floats:
    """For each row, where the increasing `function(x, *arrays)` crosses 0, or the nearer end if it does not."""

    def on_open_rows(x: Floats, rows: Floats) -> Floats:
        return function(x, *(array[rows.astype(np.intp)] for array in arrays))

    with np.errstate(invalid="ignore"):  # its test for interpolation takes the root of a negative number at times
        found = find_root(on_open_rows, (low, high), args=(np.arange(len(arrays[0])),), tolerances=_TOLERANCES)
    no_crossing = found.status == -1
    return np.where(no_crossing, np.where(found.f_bracket[0] > 0, low, high), found.x)
