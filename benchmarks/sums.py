"""Sums over symbols: exact p-values beside R's, if `Rscript` is there, and `RareEvent` beside `MonteCarlo`."""

import functools
import shutil
import subprocess

import numpy as np

import jaxtest as jt
from benchmarks.comparison import RANDOM, Row
from benchmarks.timing import best_of

RARE = 1e-6  # the false alarm at which the two methods are compared


def _in_r(package: str, call: str) -> tuple[float, float]:
    """The seconds that an expression for a p-value takes, and that p-value."""
    program = f"library({package}); took <- system.time(p <- {call})[['elapsed']]; cat(took, format(p, digits=15))"
    printed = subprocess.run(["Rscript", "-e", program], capture_output=True, check=True, text=True).stdout
    seconds, p_value = map(float, printed.split()[-2:])
    return seconds, p_value


def _vector(counts: np.ndarray) -> str:
    return f"c({', '.join(map(str, counts))})"


def _exact_row(task: str, ours: functools.partial[jt.Estimate], package: str, call: str) -> Row:
    found = ours()
    row: Row = {"task": task, "jaxtest s": best_of(ours), "bracket": found.high / found.low - 1}
    if not shutil.which("Rscript"):
        return row
    seconds, p_value = _in_r(package, call)
    np.testing.assert_allclose(found.value, p_value, rtol=1e-3)
    return row | {"peer s": seconds, "times faster": seconds / float(row["jaxtest s"])}


def _die(n: int) -> Row:
    x = RANDOM.multinomial(n, RANDOM.dirichlet(np.full(6, 60)))
    ours = functools.partial(jt.p_value, jt.stats.hoeffding, jt.Exact(), x=x, p0=jt.laws.uniform(6))
    call = f"xmulti({_vector(x)}, rep(1, 6), detail=0, safety=1e12)$pLLR"
    return _exact_row(f"A die, n = {n}, beside XNomial's xmulti", ours, "XNomial", call)


def _table(total: int) -> Row:
    laws = np.array([[14, 400, 362, 230, 31], [3, 770, 505, 180, 15]])
    x, train0 = RANDOM.multinomial(total, laws.ravel() / laws.sum()).reshape(2, -1)
    ours = functools.partial(jt.p_value, jt.stats.fisher, jt.Exact(), x=x, train0=train0)
    call = f"fisher.test(rbind({_vector(x)}, {_vector(train0)}), workspace=2e8)$p.value"
    return _exact_row(f"A 2 x 5 table of {total:,}, beside R's fisher.test", ours, "stats", call)


def _rare(trials: int) -> Row:
    """`MonteCarlo` is timed on `trials`, and scaled to as many as give the interval that `RareEvent` did."""
    problem = jt.Problem(jt.laws.zipf(100, RANDOM.uniform(0.3, 0.7)), n=int(RANDOM.integers(500, 2000)))
    run = functools.partial(jt.evaluate, problem, {"h": jt.stats.hoeffding})
    threshold = run(jt.RareEvent(10**5, levels=[RARE]))["h"].at_false_alarm(RARE).threshold
    rare, plain = (
        functools.partial(run, each, thresholds=threshold) for each in (jt.RareEvent(10**5), jt.MonteCarlo(trials))
    )
    found = rare()["h"].false_alarm[0]
    needed = (2 * 1.96 / (found.high - found.low)) ** 2 * found.value
    ours, peer = best_of(rare), best_of(plain, 2) * needed / trials
    task = "A false alarm of 1e-6 on 100 symbols, beside MonteCarlo"
    return {"task": task, "jaxtest s": ours, "peer s": peer, "times faster": peer / ours}


def run(quick: bool) -> list[Row]:
    return [_die(100), _table(500), _rare(10**4)] if quick else [_die(200), _table(2500), _rare(10**7)]
