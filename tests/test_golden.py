"""A seed's numbers, pinned for each method and sampler, so that no change to the engine alters them unnoticed.

These are the engine's own outputs, and say nothing of being right: the other tests do that. A commit that changes one
must say why, and raise `job.REVISION` if stored results were wrong. `python tests/test_golden.py` writes them anew.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import jaxtest as jt

FILE = Path(__file__).with_name("golden.json")
P0, P1 = [0.5, 0.3, 0.2], [0.35, 0.3, 0.35]


def errors(p0, p1, n, statistic, method, threshold):
    result = jt.evaluate(jt.Problem(p0, p1, n, n), {"rule": statistic}, method, thresholds=threshold)["rule"]
    point = result.at_false_alarm(0.05)
    found = result.false_alarm[0], result.miss[0], result.auc, point.miss
    return [
        *(float(each) for each in found),
        float(point.miss.high),
        result.moments[0].mean,
        result.moments[1].variance,
    ]


def hoeffding(p0, p1, n, trials, threshold):
    return errors(p0, p1, n, jt.stats.hoeffding, jt.MonteCarlo(trials, seed=7), threshold)


def p_value(method, **against):
    statistic = jt.stats.hoeffding if "p0" in against else jt.stats.gutman
    found = jt.p_value(statistic, method, x=[9, 12, 14], **against)
    return [float(found.value), float(found.low), float(found.high)]


def lopsided(size, rare):
    return np.append(1 - rare, rare * jt.laws.zipf(size - 1))


CASES = {
    "tables": lambda: errors(P0, P1, 40, jt.stats.gutman, jt.MonteCarlo(300_000, seed=7), 0.07),
    "quantiles": lambda: hoeffding(P0, [0.50004, 0.3, 0.19996], 10**9, 20_000, 3e-9),
    "symbols, in the short form": lambda: hoeffding(jt.laws.zipf(2000), jt.laws.zipf(2000, 0.8), 20, 2000, 3.0),
    "Poisson counts": lambda: hoeffding(jt.laws.uniform(2000), jt.laws.zipf(2000, 0.05), 10**4, 5000, 0.106),
    "a lopsided law": lambda: hoeffding(lopsided(40, 0.01), lopsided(40, 0.03), 20, 300_000, 0.1),
    "few types": lambda: hoeffding(P0, P1, 6, 2_000_000, 0.3),
    "exact, every value": lambda: errors(P0, P1, 20, jt.stats.gutman, jt.Exact(), 0.15),
    "exact, in bins": lambda: errors(P0, [0.48, 0.3, 0.22], 2500, jt.stats.hoeffding, jt.Exact(), 0.002),
    "rare event": lambda: errors(P0, P1, 300, jt.stats.gutman, jt.RareEvent(20_000, seed=7), 0.03),
    "fit, exact": lambda: p_value(jt.Exact(), p0=P0),
    "fit, simulated": lambda: p_value(jt.MonteCarlo(50_000, seed=7), p0=P0),
    "fit, rare event": lambda: p_value(jt.RareEvent(20_000, seed=7), p0=P0),
    "permutation, exact": lambda: p_value(jt.Exact(), train0=[20, 11, 6]),
    "permutation, simulated": lambda: p_value(jt.MonteCarlo(50_000, seed=7), train0=[20, 11, 6]),
    "permutation, rare event": lambda: p_value(jt.RareEvent(20_000, seed=7), train0=[20, 11, 6]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_seed_gives_the_numbers_that_it_gave(name):
    # RareEvent's search follows the last bits of its sums, which differ between processors.
    tolerance = 0.3 if "rare event" in name else 1e-7
    np.testing.assert_allclose(CASES[name](), json.loads(FILE.read_text())[name], rtol=tolerance)


if __name__ == "__main__":
    FILE.write_text("{\n" + ",\n".join(f'"{name}": {json.dumps(case())}' for name, case in CASES.items()) + "\n}\n")
