"""`evaluate` with the mismatched statistic, beside Newton's method in NumPy and Numba, SciPy and optax's L-BFGS.

Every contender draws its trials under both hypotheses, fits them and orders the values for a ROC, on all cores.
The peers get a basis that is already white under p0, start from the first Newton step, and stop as soon as the
value is within about 1e-12. Times are nanoseconds a trial; `error` is the worst relative difference from jaxtest's
values among the two Newton peers.
"""

import functools

import jax
import numba
import numpy as np
import optax
from scipy.optimize import minimize

import jaxtest as jt
from benchmarks.timing import best_of, on_all_cores
from jaxtest import features, laws
from jaxtest.sampling import choice

BLOCK = 1024
DECREMENT = 1e-9  # the value is then corrected by half of it, which leaves an error near its power 1.5


def whiten(basis, p0):
    centred = basis - (basis @ p0)[:, None]
    return np.linalg.solve(np.linalg.cholesky((centred * p0) @ centred.T), centred)


def numpy_fit(q, p0, basis):
    """Damped Newton on a block [trials, |A|], dropping trials as they finish."""
    d = len(basis)
    upper = np.triu_indices(d)
    table = (p0 * np.vstack([np.ones_like(p0), basis, basis[upper[0]] * basis[upper[1]]])).T
    pair = np.zeros((d, d), int)
    pair[upper] = pair.T[upper] = np.arange(len(upper[0]))
    target = q @ basis.T
    values, active = np.full(len(q), np.nan), np.arange(len(q))
    r, step, best = target.copy(), target.copy(), np.zeros(len(q))
    for _ in range(100):
        moments = np.exp(r @ basis) @ table
        value = np.einsum("td,td->t", r, target) - np.log(moments[:, 0])
        moments = moments[:, 1:] / moments[:, :1]
        mean = moments[:, :d]
        hessian = moments[:, d + pair] - mean[:, :, None] * mean[:, None, :]
        slope = target - mean
        newton = slope / hessian[:, 0] if d == 1 else np.linalg.solve(hessian, slope[..., None])[..., 0]
        decrement = np.einsum("td,td->t", slope, newton)
        worse = value < best - 1e-12
        step = np.where(worse[:, None], step / 2, newton)
        r = r + np.where(worse[:, None], -step, step)
        done = (decrement < DECREMENT) & ~worse
        values[active[done]] = (value + decrement / 2)[done]
        active, r, step, target, best = (each[~done] for each in (active, r, step, target, np.maximum(best, value)))
        if not len(active):
            break
    return values


@numba.njit(fastmath=True, error_model="numpy")
def numba_fit(q, p0, basis, vectors, weights, factor):
    """Damped Newton on one trial, with a Cholesky solve, in scratch space that the caller reuses."""
    d, size = basis.shape
    target, r, step, mean, slope = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    for i in range(d):
        total = 0.0
        for a in range(size):
            total += basis[i, a] * q[a]
        target[i] = r[i] = step[i] = total
    best = 0.0
    for _ in range(100):
        weights[:] = 0.0
        value = total = decrement = 0.0
        for i in range(d):
            value += r[i] * target[i]
            for a in range(size):
                weights[a] += r[i] * basis[i, a]
        for a in range(size):
            weights[a] = p0[a] * np.exp(weights[a])
            total += weights[a]
        value -= np.log(total)
        if value < best - 1e-12:
            for i in range(d):
                step[i] /= 2
                r[i] -= step[i]
            continue
        best, scale = value, 1 / total
        for i in range(d):
            entry = 0.0
            for a in range(size):
                entry += weights[a] * basis[i, a]
            mean[i] = entry * scale
            slope[i] = target[i] - mean[i]
            for j in range(i + 1):
                entry = 0.0
                for a in range(size):
                    entry += weights[a] * basis[i, a] * basis[j, a]
                entry = entry * scale - mean[i] * mean[j]
                for k in range(j):
                    entry -= factor[i, k] * factor[j, k]
                factor[i, j] = entry * factor[j, j] if j < i else 1 / np.sqrt(entry)
            for k in range(i):
                slope[i] -= factor[i, k] * slope[k]
            slope[i] *= factor[i, i]
            decrement += slope[i] ** 2
        if decrement < DECREMENT:
            return value + decrement / 2
        for i in range(d - 1, -1, -1):
            for k in range(i + 1, d):
                slope[i] -= factor[k, i] * step[k]
            step[i] = slope[i] * factor[i, i]
            r[i] += step[i]
    return np.nan


@numba.njit(parallel=True)
def numba_simulate(p, n, p0, basis, blocks):
    d, size = basis.shape
    values = np.empty((blocks, BLOCK))
    for block in numba.prange(blocks):
        vectors, weights, factor, q = np.empty((5, d)), np.empty(size), np.empty((d, d)), np.empty(size)
        counts = np.random.multinomial(n, p, BLOCK)
        for trial in range(BLOCK):
            for a in range(size):
                q[a] = counts[trial, a] / n
            values[block, trial] = numba_fit(q, p0, basis, vectors, weights, factor)
    return values.ravel()


def scipy_fit(q, p0, basis):
    def loss(r, target):
        weights = p0 * np.exp(r @ basis)
        return np.log(weights.sum()) - r @ target, basis @ weights / weights.sum() - target

    fits = [minimize(loss, target, target, "BFGS", jac=True, options={"gtol": 1e-7}) for target in q @ basis.T]
    return -np.array([fit.fun for fit in fits])


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, None, None))
def lbfgs_block(q, p0, basis):
    """The loop that optax's documentation gives for L-BFGS, under vmap."""
    optimizer, target = optax.lbfgs(), basis @ q

    def loss(r):
        return jax.nn.logsumexp(r @ basis, b=p0) - r @ target

    def step(carry):
        r, state = carry
        value, grad = optax.value_and_grad_from_state(loss)(r, state=state)
        updates, state = optimizer.update(grad, state, r, value=value, grad=grad, value_fn=loss)
        return r + updates, state

    def unfinished(carry):
        count, grad = optax.tree.get(carry[1], "count"), optax.tree.get(carry[1], "grad")
        return (count == 0) | ((count < 100) & (optax.tree.norm(grad) > 1e-7))

    return -loss(jax.lax.while_loop(unfinished, step, (target, optimizer.init(target)))[0])


def lbfgs_fit(q, p0, basis):
    with jax.enable_x64(True):
        return np.asarray(lbfgs_block(q, p0, basis))


def time_in_blocks(fit, problem, basis, blocks, size):
    """Seconds a trial for a peer that fits blocks drawn by NumPy."""

    def one(job):
        seed, p = job
        return fit(np.random.default_rng(seed).multinomial(problem.n, p, size) / problem.n, problem.p0, basis)

    def simulate():
        for p in (problem.p0, problem.p1):
            np.sort(np.concatenate(on_all_cores(one, [(seed, p) for seed in range(blocks)])))

    one((0, problem.p0))
    return best_of(simulate, 2) / (2 * blocks * size)


def time_numba(problem, basis, blocks):
    def simulate(blocks=blocks):
        for p in (problem.p0, problem.p1):
            np.sort(numba_simulate(np.array(p), problem.n, np.array(problem.p0), basis, blocks))

    simulate(1)
    return best_of(simulate, 2) / (2 * blocks * BLOCK)


def time_ours(problem, basis, trials):
    def simulate():
        choice.kept_tables.cache_clear()
        jt.evaluate(problem, {"fit": functools.partial(jt.stats.mismatched, features=basis)}, jt.MonteCarlo(trials))

    simulate()
    return best_of(simulate, 2) / (2 * trials)


def disagreement(problem, basis, white):
    """The worst relative difference between the Newton peers' values and ours, on draws from p1."""
    q = np.random.default_rng(0).multinomial(problem.n, problem.p1, BLOCK) / problem.n
    with jax.enable_x64(True):
        ours = np.asarray(jt.fit_mismatched(q, problem.p0, basis).value)
    d, size = white.shape
    scratch = np.empty((5, d)), np.empty(size), np.empty((d, d))
    theirs = [numpy_fit(q, problem.p0, white), [numba_fit(row, np.array(problem.p0), white, *scratch) for row in q]]
    return float(np.max(np.abs(theirs - ours) / np.maximum(ours, ours.mean())))


def compare(size, n, d, work):
    problem = jt.Problem(laws.zipf(size, 0.5), laws.zipf(size, 0.2), n)
    basis = features.polynomial(size, d)
    white = np.ascontiguousarray(whiten(basis, problem.p0))
    blocks = 2 * max(1, int(work / size / BLOCK / 40))
    ours = time_ours(problem, basis, int(work / size))
    peers = {
        "numpy": time_in_blocks(numpy_fit, problem, white, blocks, BLOCK),
        "numba": time_numba(problem, white, blocks),
        "scipy": time_in_blocks(scipy_fit, problem, white, 2, 16),
        "lbfgs": time_in_blocks(lbfgs_fit, problem, white, 4, 256),
    }
    return {
        "|A|, n, d": f"{size}, {n}, {d}",
        "jaxtest": ours * 1e9,
        "NumPy": peers["numpy"] * 1e9,
        "Numba": peers["numba"] * 1e9,
        "x faster of the two": min(peers["numpy"], peers["numba"]) / ours,
        "x scipy.optimize": peers["scipy"] / ours,
        "x optax.lbfgs": peers["lbfgs"] / ours,
        "error": disagreement(problem, basis, white),
    }


def run(quick: bool) -> list[dict[str, str | float]]:
    """One row for each d from 1 to 8, on a small and a large alphabet."""
    if quick:
        return [compare(20, 100, 3, work=2e6)]
    return [compare(size, n, d, work=3e7) for size, n in ((20, 100), (100, 500)) for d in range(1, 9)]
