"""Several devices, and GPUs: what can be checked without one, and what needs one."""

import collections
import functools
import os
import re
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxtest as jt
from jaxtest.engine import devices, prepare
from jaxtest.engine.exact import tables
from jaxtest.engine.monte_carlo import blocks
from jaxtest.engine.tracing import binding, tabulation, terms
from jaxtest.sampling import sampler_for
from jaxtest.sources import Multinomial
from jaxtest.tuning import Tuning

P0, P1 = jt.laws.zipf(5), jt.laws.uniform(5)
SETTINGS = {
    "glrt": {"alternatives": [P1]},
    "cressie_read": {"power": 0.5},
    "mismatched": {"features": jt.features.polynomial(5, 2)},
}
RULES = {name: functools.partial(getattr(jt.stats, name), **SETTINGS.get(name, {})) for name in jt.stats.__all__}
REGIMES = {
    "Tables": (P0, 50),
    "Inversion": (P0, 10**9),
    "Sparse": (jt.laws.zipf(2000), 100),
    "Poisson": (jt.laws.uniform(2000), 10**4),
    "Lopsided": (jt.laws.from_weights([1e6] + [1] * 200), 1000),
}


def lower_for_cuda(kernel, *arguments, **static):
    function = jax.jit(functools.partial(kernel.__wrapped__, **static))
    exported = jax.export.export(function, platforms=["cuda"])(*arguments, 1)
    assert exported.platforms == ("cuda",)
    return exported.out_avals[0]


@pytest.fixture
def as_if_on_a_gpu(monkeypatch):
    monkeypatch.setattr(Tuning, "current", lambda: Tuning.for_accelerator(2**18))
    with devices.settings():
        yield


@pytest.mark.slow
@pytest.mark.parametrize("kind", REGIMES)
def test_samplers_lower_for_cuda(as_if_on_a_gpu, kind):
    p, n = REGIMES[kind]
    sampler = sampler_for(p, n, 10**9, Tuning.current())
    assert type(sampler).__name__ == kind
    assert lower_for_cuda(blocks.draw_counts, sampler, np.uint64(1), 0, shape=(2, 64)).shape == (2, len(p), 64)


@pytest.mark.slow
def test_statistics_lower_for_cuda(as_if_on_a_gpu):
    for bound in prepare(jt.Problem(P0, P1, 9, 9).model, RULES).values():
        counts = dict.fromkeys(bound.samples, np.ones((1, 5, 1024), np.int32))
        assert lower_for_cuda(blocks.score_counts, bound, counts).shape == (1024,)


def test_tabulated_statistics_lower_for_cuda(as_if_on_a_gpu):
    plain = prepare(jt.Problem(P0, P1, 9, 9).model, {"g": jt.stats.gutman})["g"]
    bound = tabulation.tabulated(plain, [dict.fromkeys(plain.samples, Multinomial(P0, 9))], 10**6)
    counts = dict.fromkeys(bound.samples, np.ones((1, 5, 64), np.int32))
    assert lower_for_cuda(blocks.score_counts, bound, counts).shape == (64,)
    row, build = np.ones(5, np.int32), jax.jit(tabulation._entries.__wrapped__, static_argnums=(0, 1))
    reader = terms.Reader(plain.program, 2, (5,), (True, True))
    arguments = reader, 0, ([], list(row[:2])), tabulation._Window(row, [row] * 2, [row] * 2), row, 0
    assert jax.export.export(build, platforms=["cuda"])(*arguments).out_avals[0].shape == (5,)


def test_the_short_form_lowers_for_cuda(as_if_on_a_gpu):
    p, n = REGIMES["Sparse"]
    symbols = lower_for_cuda(blocks.draw_symbols, sampler_for(p, n, 1), np.uint64(1), 0, shape=(1, 64), length=128)
    bound = binding.shortened(prepare(jt.Problem(p, p, n).model, {"h": jt.stats.hoeffding})["h"], 128)
    assert lower_for_cuda(blocks.score_symbols, bound, {"x": symbols}, {"p0": p}, size=len(p)).shape == (64,)


def test_the_weights_of_tables_lower_for_cuda(as_if_on_a_gpu):
    exported = jax.export.export(jax.jit(tables._log_weights.__wrapped__), platforms=["cuda"])
    assert exported((np.ones((2, 5, 64), np.int32), np.ones((2, 5, 64)))).out_avals[0].shape == (64,)


def own_products(x, p0):
    weights = jnp.outer(p0, p0).astype(jnp.float32)
    return jax.jit(jnp.dot)(weights @ x.astype(jnp.float32), p0)


@pytest.mark.parametrize("rule", [*RULES.values(), own_products], ids=[*RULES, "own"])
def test_a_statistic_is_the_same_program_for_new_laws(rule):
    first, second = (prepare(jt.Problem(*laws, 20, 30).model, {"r": rule})["r"] for laws in [(P0, P1), (P1, P0[::-1])])
    assert first.program == second.program


@pytest.mark.parametrize("rule", [jt.stats.hoeffding, own_products])
def test_cpu_kernels_avoid_what_xla_does_not_vectorise(rule):
    with devices.settings(jax.devices("cpu")[0]):
        bound = tabulation.tabulated(
            prepare(jt.Problem(P0, P1, 50).model, {"r": rule})["r"], [{"x": Multinomial(P0, 50)}], 10**7
        )
        text = blocks.score_counts.lower(bound, {"x": np.ones((4, 5, 4096), np.int32)}, 4).compile().as_text()
    assert " dot(" in text
    assert "operand_precision={highest" not in text
    assert "xla_cpu_small_call" not in text


@pytest.mark.slow
@pytest.mark.parametrize("rule", [RULES["mismatched"], own_products])
def test_a_gpu_keeps_every_digit_of_float32_products(as_if_on_a_gpu, rule):
    bound = prepare(jt.Problem(P0, P1, 50).model, {"r": rule})["r"]
    exported = jax.export.export(jax.jit(blocks.score_counts.__wrapped__), platforms=["cuda"])
    text = exported(bound, {"x": np.ones((1, 5, 4096), np.int32)}, 1).mlir_module()
    products = re.findall(r"dot_general.*xf32>.*", text)
    assert products
    assert all("HIGHEST" in line for line in products)


@pytest.mark.slow
@pytest.mark.parametrize("kind", REGIMES)
def test_no_fused_loop_holds_both_spellings_of_a_slice(kind):
    # XLA's code generator confuses "dynamic_slice.7" with "dynamic-slice.7", if each has several users.
    with devices.settings():
        sampler = sampler_for(*REGIMES[kind], 10**9)
        text = blocks.draw_counts.lower(sampler, np.uint64(1), np.arange(64)[None], 1, (1, 64)).compile().as_text()
    loops = re.findall(r"^%fused.*?^}", text, re.DOTALL | re.MULTILINE)
    assert loops
    for loop in loops:
        uses = collections.Counter(re.findall(r"%(dynamic.slice)([.\d]*)[,)]", loop))
        assert len({name for (name, _), count in uses.items() if count > 1}) < 2


def test_a_platform_without_float64_is_refused(monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda **_: [types.SimpleNamespace(platform="METAL")])
    with pytest.raises(ValueError, match=r"needs float64.*not on METAL.*JAX_PLATFORMS=cpu"):
        jt.evaluate(jt.Problem(P0, P1, 5), {"h": jt.stats.hoeffding}, jt.Exact())


def test_the_command_line_takes_gpu_memory_only_as_it_needs_it():
    script = """
import atexit, os, sys, jaxtest.cli
atexit.register(lambda: print(os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"]))
sys.argv[1:] = ["--version"]
jaxtest.cli.main()
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("XLA_PYTHON")}
    printed = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True).stdout
    assert printed.split()[-1] == b"false"


SCRIPT = """
import hashlib, jax, jaxtest as jt
from jaxtest.engine.monte_carlo import trials
used, scores = set(), trials.Trials._block
def block(self, *span):
    found = scores(self, *span)
    used.update(found["h"][0].devices())
    return found
trials.Trials._block = block
problem = jt.Problem([0.2, 0.3, 0.5], [0.3, 0.3, 0.4], 500)
result = jt.evaluate(problem, {"h": jt.stats.hoeffding}, jt.MonteCarlo(10**6))["h"]
print(len(used), hashlib.sha256(b"".join(array.tobytes() for array in result.to_arrays().values())).hexdigest())
"""


@pytest.mark.slow
def test_every_device_works_and_changes_nothing():
    def run(count):
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count)}
        return subprocess.run(
            [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, check=True
        ).stdout.split()

    one, three = run(1), run(3)
    assert (one[0], three[0]) == (b"1", b"3")
    assert one[1] == three[1]


@pytest.mark.gpu
@pytest.mark.parametrize(
    "method", [jt.MonteCarlo(10**6), jt.Exact(), jt.RareEvent(10**5)], ids=lambda m: type(m).__name__
)
@pytest.mark.parametrize("name", RULES)
def test_a_gpu_agrees_with_the_cpu_for_every_statistic(method, name):
    def run():
        return jt.evaluate(jt.Problem(P0, P1, 6, 4), {name: RULES[name]}, method, thresholds=0.1)[name]

    found = run()
    with jax.default_device(jax.devices("cpu")[0]):
        expected = run()
    for a, b in (found.false_alarm, expected.false_alarm), (found.miss, expected.miss):
        assert np.abs(a.value - b.value) <= (a.high - a.low) + (b.high - b.low) + 1e-10


@pytest.mark.gpu
def test_a_gpu_sums_a_hundred_million_types_to_the_binomial_tail():
    problem, thresholds = jt.Problem(P0, P1, 220), np.array([60, 100, 200])
    found = jt.evaluate(problem, {"s": lambda x: x[0] + x[1] * 1e-3}, jt.Exact(), thresholds=thresholds)["s"]
    np.testing.assert_allclose(found.false_alarm.value, stats.binom.sf(thresholds - 1, 220, P0[0]), rtol=1e-10)
    np.testing.assert_allclose(found.miss.value, stats.binom.cdf(thresholds - 1, 220, P1[0]), rtol=1e-10)


@pytest.mark.gpu
def test_a_gpu_simulates_ten_billion_trials_to_the_exact_errors():
    def run(method):
        problem = jt.Problem([0.5, 0.3, 0.2], [0.3, 0.3, 0.4], 30, 30)
        return jt.evaluate(problem, {"v": jt.stats.variation}, method, thresholds=np.arange(1, 25) / 30)["v"]

    found, exact = run(jt.MonteCarlo(10**10, confidence=1 - 1e-6)), run(jt.Exact())
    for estimate, truth in (found.false_alarm, exact.false_alarm.value), (found.miss, exact.miss.value):
        assert np.all((estimate.low <= truth) & (truth <= estimate.high))
    np.testing.assert_allclose(found.moments, exact.moments, rtol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", REGIMES)
def test_a_gpu_agrees_with_the_cpu_in_every_regime(kind):
    p, n = REGIMES[kind]

    def run():
        return jt.evaluate(jt.Problem(p, p, n), {"h": jt.stats.hoeffding}, jt.MonteCarlo(5 * 10**6))["h"]

    found = run()
    assert run().moments == found.moments
    with jax.default_device(jax.devices("cpu")[0]):
        mean, variance, _, _ = run().moments[0]
    assert found.moments[0].mean == pytest.approx(mean, abs=6 * np.sqrt(2 * variance / 5e6))


@pytest.mark.gpu
def test_a_gpu_keeps_the_level_at_a_billion_samples():
    threshold, rules = stats.chi2.isf(0.05, 4) / 2e9, {name: RULES[name] for name in ("hoeffding", "gutman")}
    for result in jt.evaluate(jt.Problem(P0, P0, 1e9, 1e9), rules, jt.MonteCarlo(1e8), thresholds=threshold).values():
        assert result.false_alarm.value == pytest.approx(0.05, abs=1.2e-4)
    x = jt.sample_counts(jax.random.key(0), P0, 10**9, 10**6)
    assert np.mean(jt.stats.hoeffding(x, P0) >= threshold) == pytest.approx(0.05, abs=1.2e-3)
