"""Mixtures of laws on types, which can be drawn from and whose density is known exactly.

There are three kinds of component. A tilt is a multinomial about another law, and suits a rare event with a few
likeliest points. A Dirichlet-multinomial spreads the true law out, and suits one that is reached in any direction.
A reshuffle keeps the pooled counts of two like samples true and spreads out only how they are shared, which is
how two samples of one law come to look different.
"""

import copy
import functools
from collections.abc import Iterator

import jax
import numpy as np
lazy from scipy.spatial.distance import cdist

from jaxtest.engine.rare_event import density, drawing, ladders
from jaxtest.engine.rare_event.drawing import Draws
from jaxtest.engine.rare_event.targets import Target, slopes
from jaxtest.engine.scoring import in_blocks
from jaxtest.sampling import bits
from jaxtest.sampling.bits import Seed

TILT, DIRICHLET, RESHUFFLE = range(3)  # the kinds of component
NOISE = 2.5  # standard deviations by which a search may be off
SAME = 1.0  # and within which tilts draw so nearly alike that their mean serves for them all
LEAST_EVENNESS = 0.25  # of a reshuffle's Dirichlet parameters, so that a rare symbol can still go to both samples


def _reshuffles(target: Target, widths: np.ndarray, first: int) -> drawing.Reshuffles:
    pair = np.array(target.exchangeable)
    law = target.laws[pair[0]]
    sizes = target.sizes[pair]
    evenness = np.maximum(sizes.sum() * law[:, None] / widths, LEAST_EVENNESS)
    return drawing.Reshuffles(pair, sizes[0], sizes / sizes.sum(), np.array(law.argmax()), evenness, np.array(first))


class Proposal:
    """A mixture for one target. Its components are the tilts, the dirichlets and the reshuffles, in that order.

    Args:
        tilts: laws [components, groups, columns]. The first is the base law, whose share bounds every weight.
        dirichlets: Dirichlet parameters [components, groups, columns].
        widths: how many times the variance of each reshuffle exceeds the true one, less 1.
        rays: how many tilts after the first count as one, since they lie in a row and were not found one by one.

    Attributes:
        kinds: of each component.
        shares: each component's part of the draws. A tilt with none costs nothing.
        added: which components are tilts that an audit added.
        by_chance: which are tilts that were found by chance, and that no audit has come upon since.
    """

    def __init__(
        self, target: Target, tilts: np.ndarray, dirichlets: np.ndarray, widths: np.ndarray, rays: int = 0
    ) -> None:
        self.target = target
        self.tilts = tilts
        reshuffle_count = len(widths) if target.exchangeable else 0
        self.kinds = np.repeat([TILT, DIRICHLET, RESHUFFLE], [len(tilts), len(dirichlets), reshuffle_count])
        self.shares = np.full(len(self.kinds), 1 / len(self.kinds))
        numbers = np.arange(len(self.kinds), dtype=np.int32)
        self.added = np.zeros(len(self.kinds), bool)
        self.by_chance = (numbers > 0) & (self.kinds == TILT)
        self._finds = np.where(numbers <= rays, np.minimum(numbers, 1), numbers)
        self._dirichlets = dirichlets
        self._reshuffles = _reshuffles(target, widths, len(tilts) + len(dirichlets)) if reshuffle_count else None
        self._ladders = density.Ladders(
            ladders.of_dirichlets(target, dirichlets),
            None if self._reshuffles is None else ladders.of_reshuffles(target, self._reshuffles),
            np.array(target.exchangeable, int),
        )

    def tabulate(self) -> None:
        """Look the ladders' terms up from now on, which a long run repays."""
        self._ladders = self._ladders.tabulated()

    def merge(self, places: np.ndarray) -> None:
        """Among the tilts at `places`, put the mean of each set that are nearly the same in place of the set."""
        positions = self.target.standardised(self.tilts[places])
        is_left = np.ones(len(places), bool)
        dropped = np.zeros(len(self.kinds), bool)
        for first, are_near in enumerate(cdist(positions, positions) < SAME):
            if is_left[first]:
                same = places[are_near & is_left]
                self.tilts[same[0]] = self.tilts[same].mean(axis=0)
                self.shares[same[0]] = self.shares[same].sum()
                dropped[same[1:]] = True
                is_left &= ~are_near
        self.drop(dropped)

    def drop(self, dropped: np.ndarray) -> None:
        """Take the share from each tilt that is `dropped`. The tilts near one still count as found more than once."""
        places = np.flatnonzero(dropped & (self.shares > 0))
        positions = self.target.standardised(self.tilts)
        are_near = cdist(positions, positions[places]) < NOISE
        are_other_finds = self._finds[: len(self.tilts), None] != self._finds[places]
        self.by_chance[np.flatnonzero((are_near & are_other_finds).any(axis=1))] = False
        self.shares[places] = 0

    def with_tilts(self, places: np.ndarray, laws: np.ndarray) -> Proposal:
        """A mixture with the same shares, in which an audit's `laws` replace the tilts at `places`."""
        proposal = copy.copy(self)
        proposal.tilts = self.tilts.copy()
        proposal.tilts[places] = laws
        replaced = np.isin(np.arange(len(self.kinds)), places)
        proposal.added = self.added | replaced
        proposal.by_chance = self.by_chance & ~replaced
        return proposal

    def _components(self, ends: np.ndarray) -> drawing.Components:
        totals = self._dirichlets.sum(axis=-1)
        # A reshuffle starts from a draw of the base law.
        bases = self.tilts[[0] * np.count_nonzero(self.kinds == RESHUFFLE)]
        centres = np.concatenate([self.tilts, self._dirichlets / totals[..., None], bases])
        concentrations = np.full((len(self.target.sizes), len(self.kinds)), np.inf)
        concentrations[:, self.kinds == DIRICHLET] = totals.T
        return drawing.Components(np.moveaxis(centres, 0, -1), concentrations, ends)

    def blocks(self, seed: Seed, trials: int, lanes: int) -> Iterator[Draws]:
        """That many `trials`, in blocks that stay on the device.

        Components take turns in proportion to their shares, from a random offset. That is unbiased, has no
        more variance than choosing at random, and keeps the costly components together in few blocks.
        """
        offset = float(bits.stream(*seed, "offset")) / 2**64
        cumulative = np.cumsum(self.shares)
        ends = np.ceil(cumulative / cumulative[-1] * trials - offset).astype(int)
        ends[cumulative == cumulative[-1]] = trials
        unshuffled = ends[self.kinds != RESHUFFLE][-1]
        for index, draws in enumerate(drawing.blocks(self.target, seed, self._components(ends), lanes)):
            if min((index + 1) * lanes, trials) > unshuffled:
                stream = bits.stream(*seed, "reshuffle", index)
                draws = drawing.reshuffled(self._reshuffles, stream, draws, self.target.tuning, self.target.tile(lanes))
            yield draws

    def sample(self, seed: Seed, trials: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Cells [groups, columns, trials], the log of the target over the base law at each, and its component."""
        cells, components, kept = drawing.on_host(self.blocks(seed, trials, self.target.lanes), trials)
        return cells, np.where(kept, self.target.log_excess(cells), -np.inf), components

    def mixture(self) -> density.Mixture:
        """What the kernels of `density` take, on this thread's device."""
        with np.errstate(divide="ignore"):
            log_shares = np.log(self.shares)
        is_tilt = self.kinds == TILT
        flat_slopes = slopes(self.tilts, self.target.laws).reshape(len(self.tilts), -1)
        tilts = density.Tilts.of(flat_slopes, log_shares[is_tilt], self._finds[is_tilt])
        chance_finds = np.where(self.by_chance, self._finds, density.NO_FIND)
        return jax.device_put(density.Mixture(tilts, self._ladders, log_shares[~is_tilt], chance_finds))

    def log_density(self, cells: np.ndarray) -> np.ndarray:
        """The log of the mixture over the base law [trials]."""
        lanes = self.target.lanes
        of_block = functools.partial(density.log_densities, self.mixture(), tile=self.target.tile(lanes))
        return in_blocks(of_block, (cells, np.zeros(cells.shape[-1], np.int32)), lanes)[0]

    def parts(self, cells: np.ndarray, log_density: np.ndarray) -> np.ndarray:
        """The part of the density that is due to each component with a share [components, trials]."""
        mixture = self.mixture()
        in_use = np.flatnonzero(self.shares)
        tilt_count = np.count_nonzero(self.kinds[in_use] == TILT)

        def of_block(block: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
            of_tilts, of_others = map(np.asarray, density.parts(mixture, block))
            return np.concatenate([of_tilts[:tilt_count], of_others[in_use[tilt_count:] - len(self.tilts)]])

        return in_blocks(of_block, (cells, log_density), self.target.tile(self.target.lanes))
