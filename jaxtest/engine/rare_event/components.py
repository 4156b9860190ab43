"""The components of a proposal that no search finds: rays, tilts between the searches' own, and the ladder."""

import numpy as np

from jaxtest.engine.rare_event.proposals import NOISE
from jaxtest.engine.rare_event.search import TRACE, depths_of, lawful, tilted
from jaxtest.engine.rare_event.targets import Target, slopes
from jaxtest.sampling import bits
from jaxtest.sampling.bits import Seed

RAYS = 24  # tilts on the lines towards the other class
LEAST_COUNT = 1e-3  # that a tilt expects in any column
BISECTIONS = 8 * 0.5 ** np.arange(12)  # steps in the log of a distance, which find it to 0.4% within exp(±16)
BETWEEN_PER_CELL, MOST_BETWEEN = 16, 256  # tilts in random directions
DEPTH_JITTER = 0.3  # and the deviation of their depths from the searches' own
MAX_AXES = 6  # that those directions span: a sphere of more is past covering
SIGNAL_TO_NOISE = 10  # a search's squared depth over the part of it that is taken for noise

RUNGS = 8  # Dirichlet-multinomials of growing variance, which make the ladder
FIRST_WIDTH = 1.5  # over the root of the number of free counts
LEAST_SPAN = 4  # the last width over the first
OVERSPREAD = 3  # the last width over the one that would just reach the deepest tail
EXTRA_COUNT, CORNER_COUNT = 0.5, 0.3  # Dirichlet parameters that let any symbol occur. Under 1 they favour corners.


def _along(target: Target, directions: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Laws ∝ base × exp(s × direction) at these depths, or as deep as each direction goes."""

    def laws_at(log_distances: np.ndarray) -> np.ndarray:
        return lawful(target, tilted(target.laws, np.exp(log_distances)[:, None, None] * directions), LEAST_COUNT)

    log_distances = np.zeros(len(depths))
    for step in BISECTIONS:
        log_distances += np.where(depths_of(target, laws_at(log_distances)) < depths, step, -step)
    return laws_at(log_distances)


def rays(target: Target, reach: float) -> np.ndarray:
    """Tilts towards the opposed laws and beyond, of the first group alone and of all, to a depth of `reach`.

    The likelihood ratio errs exactly along the first ray, and Gutman's rule misses along the second.
    """
    opposed = target.opposed * (target.laws > 0) + TRACE * target.laws  # for laws that share no symbol
    direction = slopes(lawful(target, opposed, LEAST_COUNT), target.laws)
    # How fast each group moves on each line. On the second, a longer sample moves less.
    paces = np.stack([np.arange(len(target.sizes)) == 0, target.sizes.min() / target.sizes])[..., None]
    return _along(target, np.tile(paces * direction, (RAYS // 2, 1, 1)), np.linspace(0, reach, RAYS + 1)[1:])


def _axes(target: Target, centres: np.ndarray) -> np.ndarray:
    """Slopes, orthonormal in standard deviations, that span those of `centres` but for each search's own noise."""
    found = slopes(centres, target.laws)
    found -= (found * target.laws).sum(axis=-1, keepdims=True)
    products = np.einsum("jgb,kgb->jk", found * (target.sizes[:, None] * target.laws), found)
    noise = np.maximum(NOISE**2, products.diagonal() / SIGNAL_TO_NOISE)
    axes = [np.zeros_like(target.laws)]
    mixes = np.eye(len(centres))
    while np.any(products.diagonal() > noise) and len(axes) <= MAX_AXES:  # Gram and Schmidt
        longest = np.argmax(products.diagonal() / noise)
        along = products[longest] / np.sqrt(products[longest, longest])
        # Averaging every search that points this way leaves less noise in the axis than in any one of them.
        mix = np.einsum("j,jk->k", along, mixes) / np.sum(along**2)
        axes.append(np.einsum("k,kgb->gb", mix, found))
        mixes -= np.outer(along, mix)
        products -= np.outer(along, along)
    return np.array(axes)


def between(target: Target, centres: np.ndarray, seed: Seed) -> np.ndarray:
    """Tilts in random directions of the space that `centres` span, at like depths.

    A statistic of a few features, as the mismatched test is, reaches its tail all over a sphere in their space.
    The searches find that space, but are too few to cover the sphere.
    """
    generator = np.random.default_rng(bits.stream(*seed))
    count = min(BETWEEN_PER_CELL * target.laws.size, MOST_BETWEEN)
    axes = _axes(target, centres)
    directions = np.einsum("ca,agb->cgb", generator.normal(size=(count, len(axes))), axes)
    depths = generator.choice(depths_of(target, centres), count) + generator.normal(0, DEPTH_JITTER, count)
    return _along(target, directions, np.maximum(depths, 1))


def ladder(target: Target, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Dirichlet parameters and reshuffle widths whose draws lie at every depth up to `reach`."""
    free = max(int(np.count_nonzero(target.laws)) - len(target.laws), 1)
    # A width w puts draws at a depth of about √(free × (1 + w)). The first is just past what the base law covers.
    narrowest = FIRST_WIDTH / np.sqrt(free)
    widths = np.geomspace(narrowest, max(OVERSPREAD * reach**2 / free, LEAST_SPAN * narrowest), RUNGS)
    alphas = target.sizes[:, None] * target.laws / widths[:, None, None]
    # Those seldom draw a rare symbol. So some wide ones come again with more for each, and then one favours corners.
    possible = target.laws > 0
    generous = alphas[RUNGS // 2 - 1 :: 2] + EXTRA_COUNT * possible
    return np.concatenate([alphas, generous, [CORNER_COUNT * possible]]), widths
