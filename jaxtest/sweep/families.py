"""Laws and bases of features as a sweep file names them."""

import math
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from jaxtest import features, laws
from jaxtest.chains import Markov
from jaxtest.checks import MAX_SYMBOLS, as_law
from jaxtest.labels import rounding_of
from jaxtest.sweep.parsing import BadKey, Models, Real, Table, as_list, brief, choose, number, spell_keys, whole_number


class Stream(IntEnum):
    """Ends the seed of a random law, after its index, so that no two laws share one.

    p0, p1 and the alternatives have none. None is 0, which NumPy can read as if it were not there.
    """

    TRAINING = 1
    CLASS = 2
    CLASS_TRAINING = 3
    STRANGER = 4
    SEQUENCE = 5  # the typical law or the outlier's
    ROW = 6  # of a transition matrix. It and the next follow the whole seed of their chain
    START = 7


class Law(Table):
    """A law for each alphabet size."""

    is_chain: ClassVar[bool] = False
    family: str

    def build(self, size: int, seed: Sequence[int]) -> np.ndarray | Markov:
        """The law on that many symbols. Only random families read `seed`."""
        raise NotImplementedError

    @property
    def own_size(self) -> int | None:
        """The alphabet size, if the law is written out for one."""
        return None

    @property
    def is_random(self) -> bool:
        """Whether another seed gives another law."""
        return False


class Plain(Law):
    """A law of independent symbols."""

    def build(self, size: int, seed: Sequence[int]) -> np.ndarray:
        raise NotImplementedError


class _Family(Plain):
    @model_validator(mode="after")
    def _parameters_are_valid(self) -> Self:
        self.build(2, [0])
        return self


class Uniform(_Family):
    def build(self, size: int, seed: Sequence[int]) -> np.ndarray:
        return laws.uniform(size)


class Zipf(_Family):
    exponent: Real

    def build(self, size: int, seed: Sequence[int]) -> np.ndarray:
        return laws.zipf(size, self.exponent)


class Geometric(_Family):
    ratio: Real

    def build(self, size: int, seed: Sequence[int]) -> np.ndarray:
        return laws.geometric(size, self.ratio)


class TwoLevel(_Family):
    shortfall: Real
    heavy_share: Real = 0.5

    def build(self, size: int, seed: Sequence[int]) -> np.ndarray:
        return laws.two_level(size, self.shortfall, self.heavy_share)


class Dirichlet(_Family):
    concentration: Real = 1.0

    def build(self, size: int, seed: Sequence[int]) -> np.ndarray:
        return laws.dirichlet(size, self.concentration, seed)

    @property
    def is_random(self) -> bool:
        return True


class Listed(Plain):
    """A law that is written out, as probabilities or as weights."""

    probabilities: tuple[float, ...]

    def build(self, size: int, seed: Sequence[int]) -> np.ndarray:
        if len(self.probabilities) != size:
            raise ValueError(f"the law has {len(self.probabilities)} entries, but grid.alphabet_size asks for {size}")
        return np.array(self.probabilities)

    @property
    def own_size(self) -> int:
        return len(self.probabilities)


def _plain_law(value: Any) -> Table:
    if isinstance(law := _law(value), Law) and law.is_chain:
        raise ValueError("expected a law of single symbols here, not a Markov chain")
    return law


def _rows(value: Any) -> list[Any]:
    """A list of laws or of features, where one may stand for a list of one."""
    values = as_list(value)
    return [values] if isinstance(values[0], int | float) else values


PlainLaw = Annotated[SerializeAsAny[Plain], BeforeValidator(_plain_law)]
Alternatives = Annotated[tuple[PlainLaw, ...], BeforeValidator(_rows)]


class Sticky(Law):
    """A chain that repeats its last symbol with the chance `repeat`, and otherwise draws from `law`."""

    is_chain: ClassVar[bool] = True
    law: PlainLaw
    repeat: Annotated[Real, Field(ge=0, lt=1)]

    def build(self, size: int, seed: Sequence[int]) -> Markov:
        law = self.law.build(size, seed)
        return Markov(self.repeat * np.eye(size) + (1 - self.repeat) * law / law.sum())

    @property
    def own_size(self) -> int | None:
        return self.law.own_size

    @property
    def is_random(self) -> bool:
        return self.law.is_random


class Chain(Law):
    """A chain whose `matrix` has a law for each row, or is one random law that every row is drawn from."""

    is_chain: ClassVar[bool] = True
    matrix: Alternatives
    start: PlainLaw | None = None

    @model_validator(mode="after")
    def _is_a_chain(self) -> Self:
        if len(self.matrix) == 1 and not self.matrix[0].is_random:
            raise BadKey("matrix", 'expected a row for each state, or a random law such as "dirichlet" for all rows')
        for key, law in [*(("matrix", row) for row in self.matrix), ("start", self.start)]:
            if law and law.own_size not in (None, self.own_size):
                raise BadKey(key, f"the matrix has {self.own_size} rows, but a law here has {law.own_size} entries")
        if self.own_size and not self.is_random:
            self.build(self.own_size, [0])
        return self

    def build(self, size: int, seed: Sequence[int]) -> Markov:
        rows = self.matrix * size if len(self.matrix) == 1 else self.matrix
        matrix = [row.build(size, [*seed, Stream.ROW, place]) for place, row in enumerate(rows, 1)]
        return Markov(matrix, self.start.build(size, [*seed, Stream.START]) if self.start else None)

    @property
    def own_size(self) -> int | None:
        if len(self.matrix) > 1:
            return len(self.matrix)
        return self.start.own_size if self.start else None

    @property
    def is_random(self) -> bool:
        return any(row.is_random for row in self.matrix)


_FAMILIES: Models = {
    "uniform": Uniform,
    "zipf": Zipf,
    "geometric": Geometric,
    "two_level": TwoLevel,
    "dirichlet": Dirichlet,
    "sticky": Sticky,
    "markov": Chain,
}
_KEYS = tuple({key: None for family in _FAMILIES.values() for key in family.model_fields})


def _law(value: Any) -> Table:
    if isinstance(value, Markov):
        value = chain_table(value)
    if isinstance(value, str):
        return choose(value, "family", _FAMILIES)
    if not isinstance(value, Mapping):
        return _written_out(_probabilities(_numbers(value)))
    known = [*_KEYS, "weights"]
    if len(value) > 1 and spell_keys(value, known, others=True).keys().isdisjoint(known):
        raise ValueError(
            f"expected a list, or a table with a family, weights or a matrix, not the keys {brief(list(value))}. "
            "Symbols have no labels in a sweep, and classes get their names from laws.names"
        )
    table = spell_keys(value, known)
    if "weights" not in table:
        return choose(table, "family", _FAMILIES, "markov" if "matrix" in table else None)
    if len(table) > 1:
        raise ValueError("weights give the whole law, so no other key goes with them")
    return _written_out(laws.from_weights(_numbers(table["weights"])))


def chain_table(chain: Markov) -> dict[str, Any]:
    """How a sweep file writes a chain that was given from Python."""
    return {"matrix": as_list(chain.matrix), "start": as_list(chain.start)}


class OwnClass(Law):
    """Stands, among the training laws, for one of the sweep's own. `family` is "p0", "p1" or, of M classes, "own"."""


def _training_laws(value: Any) -> list[Table]:
    """The two entries of `train_laws`, either of which may be the name of a class's law."""
    entries = as_list(value)
    if len(entries) != 2 or any(isinstance(entry, int | float) for entry in entries):
        raise ValueError(f'expected a pair of laws, one for each class, such as ["p0", "uniform"], not {brief(value)}')
    return [_training_law(entry, ("p0", "p1")) for entry in entries]


def _training_law(entry: Any, own_names: tuple[str, ...]) -> Table:
    name = entry.strip().casefold() if isinstance(entry, str) else None
    return OwnClass(family=name) if name in own_names else _law(entry)


def _class_training_laws(value: Any) -> list[Table]:
    return [_training_law(entry, ("own",)) for entry in _rows(value)]


def _numbers(values: Any) -> list[float]:
    return [float(number(value)) for value in as_list(values)]


def _probabilities(values: list[float]) -> np.ndarray:
    try:
        law = as_law("the law", values)
    except ValueError:
        if len(values) > MAX_SYMBOLS or not (min(values) >= 0 and 0 < sum(values) < math.inf):
            raise
        advice = "to have counts, percentages or rounded values scaled to 1, write { weights = [...] }"
        raise ValueError(f"the law sums to {sum(values):.10g}, not 1; {advice}") from None
    return np.array(values) if rounding_of(law) else law  # unscaled, so that `Problem` can tell it was float32


def _written_out(probabilities: np.ndarray) -> Listed:
    return Listed(family="listed", probabilities=probabilities.tolist())


AnyLaw = Annotated[SerializeAsAny[Law], BeforeValidator(_law)]
TrainingLaws = Annotated[tuple[SerializeAsAny[Law], ...], BeforeValidator(_training_laws)]
LawList = Annotated[tuple[AnyLaw, ...], BeforeValidator(_rows)]
ClassTrainingLaws = Annotated[tuple[SerializeAsAny[Law], ...], BeforeValidator(_class_training_laws)]


def stack(alternatives: Sequence[Plain], size: int, seed: Sequence[int]) -> np.ndarray:
    """The alternatives as rows, [m, size]. Random ones are independent of p0 and p1, which are classes 0 and 1."""
    return np.stack([law.build(size, [*seed, 2 + index]) for index, law in enumerate(alternatives)])


class Basis(Table):
    """A basis of features for each alphabet size."""

    family: str

    def build(self, p0: np.ndarray, seed: Sequence[int]) -> np.ndarray:
        """The features, [d, |A|]."""
        raise NotImplementedError


class Polynomial(Basis):
    degree: Annotated[int, whole_number(1, MAX_SYMBOLS)]

    def build(self, p0: np.ndarray, seed: Sequence[int]) -> np.ndarray:
        return features.polynomial(len(p0), self.degree)


class Fourier(Basis):
    order: Annotated[int, whole_number(1, MAX_SYMBOLS)]

    def build(self, p0: np.ndarray, seed: Sequence[int]) -> np.ndarray:
        return features.fourier(len(p0), self.order)


class Indicators(Basis):
    partition: tuple[int | str, ...]

    def build(self, p0: np.ndarray, seed: Sequence[int]) -> np.ndarray:
        if len(self.partition) != len(p0):
            raise ValueError(f"the partition labels {len(self.partition)} symbols, but there are {len(p0)}")
        return features.indicators(self.partition)


class LogRatios(Basis):
    alternatives: Alternatives

    def build(self, p0: np.ndarray, seed: Sequence[int]) -> np.ndarray:
        return features.log_ratios(p0, stack(self.alternatives, len(p0), seed))


class Rows(Basis):
    """Features that are written out, one list a feature."""

    rows: tuple[tuple[Real, ...], ...]

    def build(self, p0: np.ndarray, seed: Sequence[int]) -> np.ndarray:
        if any(len(row) != len(p0) for row in self.rows):
            raise ValueError(f"each feature needs {len(p0)} entries, one a symbol")
        return np.array(self.rows)


_BASES: Models = {"polynomial": Polynomial, "fourier": Fourier, "indicators": Indicators, "log_ratios": LogRatios}


def _basis(value: Any) -> Table:
    if isinstance(value, Mapping | str):
        return choose(value, "family", _BASES)
    return Rows(family="rows", rows=tuple(tuple(_numbers(row)) for row in _rows(value)))


AnyBasis = Annotated[SerializeAsAny[Basis], BeforeValidator(_basis)]
