"""What is to be decided: the laws and the sample sizes."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxtest.chains import Law, Markov, array_of, longest_sample
from jaxtest.checks import FLOAT64_ROUNDING, Values, as_count, as_law
from jaxtest.labels import align, align_squares, alphabet_of, depth, labelled, labelled_like, read, rounding_of
from jaxtest.labels.stacks import names_of, one_each
from jaxtest.model import Model
from jaxtest.sources import Source, source_of


def on_one_alphabet(given: Mapping[str, Values]) -> dict[str, Law]:
    """Laws by name, checked, and with their symbols in the order of the first.

    If any is a chain, all are: independent symbols are a chain whose rows are equal.
    """
    chains = {name: law for name, law in given.items() if isinstance(law, Markov)}
    plain = {name: as_law(name, law) for name, law in given.items() if name not in chains}
    laws: dict[str, Any] = align({name: chains[name].start if name in chains else plain[name] for name in given})
    first_name, first = next(iter(laws.items()))
    for name, law in laws.items():
        if len(law) != len(first):
            raise ValueError(
                f"{first_name} and {name} must have the same length, but have {len(first)} and {len(law)} symbols"
            )
        law.flags.writeable = False
    if not chains:
        return laws
    matrices = align_squares(
        {name: chains.get(name) or labelled_like(plain[name], np.tile(plain[name], (len(first), 1))) for name in given}
    )
    return {name: Markov(matrices[name], start) for name, start in laws.items()}


def model_with(
    draws: Mapping[str, Source], hypotheses: Sequence[Mapping[str, str]], known: Mapping[str, Law | Sequence[Law]]
) -> Model:
    """The model in which a statistic may name each of the `known` laws, or stacks of them."""

    def arrays(view: Callable[[Any], Any]) -> dict[str, Any]:
        return {
            name: _stacked(list(map(view, law))) if isinstance(law, tuple) else view(law) for name, law in known.items()
        }

    first = next(iter(known.values()))
    first = first[0] if isinstance(first, tuple) else first
    if not isinstance(first, Markov):
        return Model(draws, tuple(hypotheses), arrays(array_of))
    return Model(draws, tuple(hypotheses), arrays(array_of), first.start, stationary=arrays(lambda law: law.stationary))


def _stacked(laws: list[Any]) -> np.ndarray | None:
    """Laws on one alphabet as the rows of one array, with its labels and their worst rounding. None if any is."""
    if any(law is None for law in laws):
        return None
    return labelled(np.array(laws), alphabet_of(laws[0]), max(map(rounding_of, laws)))


def _zero_first(name: str, pair: Any) -> Any:
    """`pair` in the order of the classes, if its entries are labelled 0 and 1, as those of `value_counts` can be."""
    return one_each(name, pair, (0, 1)) if set(names_of(pair)) == {0, 1} else pair


def _as_laws(p0: Values, p1: Values | None, train_laws: Values | None) -> dict[str, Law]:
    """The laws that are given, checked and on one alphabet, by name."""
    given = {"p0": p0} if p1 is None else {"p0": p0, "p1": p1}
    if train_laws is not None:
        train_laws = _zero_first("train_laws", train_laws)
        pair = train_laws if isinstance(train_laws, list | tuple) else read("train_laws", train_laws)
        if not hasattr(pair, "__getitem__") or not depth(pair) >= 2 or len(pair) != 2:
            raise ValueError(f"train_laws must be a pair of laws, one for each class, not {train_laws!r:.80}")
        given |= {"train_laws[0]": pair[0], "train_laws[1]": pair[1]}
    return on_one_alphabet(given)


@dataclass(frozen=True, init=False, eq=False)
class Problem:
    """Decide whether n samples come from `p0` (hypothesis 0) or from `p1` (hypothesis 1).

    Labelled laws are matched by label, and kept in the order of `p0`.

    Args:
        p0: the law under hypothesis 0: [|A|], or a `Markov` chain.
        p1: the law under hypothesis 1. Without it only false alarms are found, and every miss and AUC is NaN.
        n: the length of the test sample.
        n_train: the length of the training sample from each class: one number, or a pair (N0, N1).
        train_laws: a pair of laws that the training samples follow, in place of `p0` and `p1`.

    Raises:
        ValueError: if a law is none, the laws are on different alphabets, or a size is out of range.

    Examples:
        >>> Problem([0.8, 0.2], [0.4, 0.6], n=50, n_train=20).n_train
        (20, 20)
        >>> Problem([0.8, 0.2], n=50).p1 is None
        True
    """

    p0: Law
    p1: Law | None
    n: int
    n_train: tuple[int, int]
    train_laws: tuple[Law, Law] | None

    def __init__(
        self, p0: Values, p1: Values | None = None, n: Any = None, n_train: Any = 0, *, train_laws: Values | None = None
    ) -> None:
        if n is None:
            raise ValueError(
                "a problem needs n, the length of the test sample, as in Problem(p0, p1, n) or Problem(p0, n=n)"
            )
        laws = _as_laws(p0, p1, train_laws)
        n_train = _zero_first("n_train", n_train)
        sizes = list(n_train) if np.ndim(n_train) else [n_train] * 2
        if len(sizes) != 2:
            raise ValueError(f"n_train must be one size or a pair of them, not {n_train!r:.80}")
        vars(self).update(
            p0=laws["p0"],
            p1=laws.get("p1"),
            n=as_count("n", n, least=1, limit=longest_sample(laws["p0"])),
            n_train=tuple(as_count("n_train", size, least=0, limit=longest_sample(laws["p0"])) for size in sizes),
            train_laws=None if train_laws is None else (laws["train_laws[0]"], laws["train_laws[1]"]),
        )

    @property
    def alphabet_size(self) -> int:
        """|A|."""
        return len(self.p0)

    @property
    def names(self) -> tuple[Hashable, ...]:
        """Of its two classes, as `Classes` has them."""
        return 0, 1

    @property
    def labels(self) -> tuple[Hashable, ...] | None:
        """The label of each symbol, in the order of the laws, or None if they came without."""
        alphabet = alphabet_of(array_of(self.p0))
        return alphabet.labels if alphabet else None

    @property
    def rounding(self) -> tuple[float, float]:
        """The relative rounding that p0 and p1 arrived with: 2^-24 from float32, and 2^-53 from float64 or if exact."""
        first, second = (max(rounding_of(array_of(law)), FLOAT64_ROUNDING) for law in (self.p0, self.p1))
        return first, second

    @functools.cached_property
    def model(self) -> Model:
        """The problem as the engine sees it. The hypotheses share each trial's training data."""
        known = {"p0": self.p0} if self.p1 is None else {"p0": self.p0, "p1": self.p1}
        sources: dict[tuple[int, int], Source] = {}  # one for each law and size, whose sampler is then built once

        def source(law: Law, size: int) -> Source:
            return sources.setdefault((id(law), size), source_of(law, size))

        tests = {f"x{index}": source(law, self.n) for index, law in enumerate(known.values())}
        classes = enumerate(zip(self.train_laws or known.values(), self.n_train, strict=False))
        training = {f"train{index}": source(law, size) for index, (law, size) in classes if size}
        hypotheses = tuple({"x": test} | {name: name for name in training} for test in tests)
        return model_with(tests | training, hypotheses, known)

    def resized(self, n: Any, n_train: Any) -> Problem:
        """The problem with the same laws, labels and rounding, and these sample sizes."""
        return Problem(self.p0, self.p1, n, n_train, train_laws=self.train_laws)

    def _content(self) -> tuple[Hashable, ...]:
        laws = (None if law is None else law.tobytes() for law in (self.p0, self.p1, *(self.train_laws or ())))
        return *laws, self.n, self.n_train, self.labels, self.rounding

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Problem) and self._content() == other._content()

    def __hash__(self) -> int:
        return hash(self._content())
