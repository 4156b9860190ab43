"""A source that the package does not know runs through the engine."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest
from checkpoints import Saves
from scipy import stats as reference

import jaxtest as jt
from jaxtest.model import Model
from jaxtest.sampling import bits


class CoinSampler(NamedTuple):
    chances: np.ndarray

    def draw(self, states):
        places = np.arange(self.chances.size).reshape(*self.chances.shape, 1)
        uniform = (bits.word(states, places) >> 11) * 2.0**-53
        return (uniform < self.chances[..., None]).astype(jnp.int32)


@dataclass(frozen=True, eq=False)
class Coins:
    """A grid of independent coins: counts that are no vector, and have no fixed total."""

    chances: np.ndarray
    total = None

    @property
    def shape(self):
        return self.chances.shape

    def sampler(self, trials, tuning):
        return CoinSampler(self.chances)


def coins(alternative):
    draws = {"fair": Coins(np.full((3, 4), 0.5)), "bent": Coins(np.full((3, 4), alternative))}
    return Model(draws, ({"x": "fair"}, {"x": "bent"}))


HEADS = {"heads": lambda x: jnp.log1p(x).sum() / np.log(2)}


def test_monte_carlo_runs_a_new_source():
    result = jt.evaluate(coins(0.8), HEADS, jt.MonteCarlo(10**6), thresholds=[7, 9])["heads"]
    np.testing.assert_allclose(result.false_alarm.value, reference.binom.sf([6, 8], 12, 0.5), atol=0.002)
    np.testing.assert_allclose(result.miss.value, reference.binom.cdf([6, 8], 12, 0.8), atol=0.002)


def test_a_checkpoint_tells_new_sources_apart():
    kept = Saves()
    jt.evaluate(coins(0.8), HEADS, jt.MonteCarlo(10**6), checkpoint=kept)
    result = jt.evaluate(coins(0.6), HEADS, jt.MonteCarlo(10**6), checkpoint=kept)["heads"]
    assert result.moments[1].mean == pytest.approx(7.2, abs=0.01)


@pytest.mark.parametrize("method", [jt.Exact(), jt.RareEvent(1000)])
def test_the_other_methods_name_the_one_that_can(method):
    with pytest.raises(ValueError, match="Use MonteCarlo"):
        jt.evaluate(coins(0.8), HEADS, method)
