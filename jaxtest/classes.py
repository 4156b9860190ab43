"""Problems with more than two answers: which of M classes, or which of M sequences is the odd one."""

import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxtest.chains import Law, longest_sample
from jaxtest.checks import Values, as_count
from jaxtest.labels.stacks import entries, names_of, one_each
from jaxtest.model import Model, stack_of
from jaxtest.problem import model_with, on_one_alphabet
from jaxtest.sources import source_of

MAX_CLASSES = 256  # and as many strangers, or sequences


@dataclass(frozen=True, init=False, eq=False)
class Classes:
    """Decide which of M classes n samples come from, or else reject them.

    A rule may name `x` [|A|], `train` [M, |A|] and `laws` [M, |A|]. Under hypothesis h < M, `x` follows `laws[h]`.
    Each stranger adds a hypothesis, under which it is right to reject.

    Args:
        laws: the law of each class, from 2 to 256 of them: a list, or a dict or a frame whose keys or rows name them.
        n: the length of the test sample.
        n_train: the length of each class's training sample: one number, or one for each class.
        train_laws: the laws that the training samples follow, in place of `laws`.
        strangers: laws that belong to no class.

    Attributes:
        names: of the classes. They are 0, 1, ... unless `laws` named them.

    Raises:
        ValueError: if a law is none, the laws are on different alphabets, a size is out of range, or something is not
            given for each class.

    Examples:
        >>> problem = Classes({"low": [0.8, 0.2], "even": [0.5, 0.5], "high": [0.2, 0.8]}, n=20, n_train=40)
        >>> problem.names, problem.n_train
        (('low', 'even', 'high'), (40, 40, 40))
    """

    laws: tuple[Law, ...]
    n: int
    n_train: tuple[int, ...]
    train_laws: tuple[Law, ...] | None
    strangers: tuple[Law, ...]
    names: tuple[Hashable, ...]

    def __init__(
        self, laws: Values, n: Any, n_train: Any = 0, *, train_laws: Values | None = None, strangers: Values = ()
    ) -> None:
        groups = {"laws": entries("laws", laws), "train_laws": [], "strangers": entries("strangers", strangers)}
        count = as_count("the number of classes", len(groups["laws"]), least=2, limit=MAX_CLASSES)
        as_count("the number of strangers", len(groups["strangers"]), least=0, limit=MAX_CLASSES)
        names = names_of(laws) or tuple(range(count))
        if train_laws is not None:
            groups["train_laws"] = one_each("train_laws", train_laws, names)
        keys = {"laws": names, "train_laws": names, "strangers": range(len(groups["strangers"]))}
        given = {
            f"{group}[{keys[group][index]!r}]": law for group, each in groups.items() for index, law in enumerate(each)
        }
        checked = iter(on_one_alphabet(given).values())
        found = {group: tuple(next(checked) for _ in each) for group, each in groups.items()}
        is_one_size = not isinstance(n_train, Mapping) and not np.ndim(n_train)
        sizes = [n_train] * count if is_one_size else one_each("n_train", n_train, names)
        longest = longest_sample(found["laws"][0])
        vars(self).update(
            laws=found["laws"],
            n=as_count("n", n, least=1, limit=longest),
            n_train=tuple(as_count("n_train", size, least=0, limit=longest) for size in sizes),
            train_laws=found["train_laws"] or None,
            strangers=found["strangers"],
            names=names,
        )

    @functools.cached_property
    def model(self) -> Model:
        """The problem as the engine sees it. The hypotheses share each trial's training data."""
        tests = {f"x{index}": source_of(law, self.n) for index, law in enumerate(self.laws + self.strangers)}
        classes = enumerate(zip(self.train_laws or self.laws, self.n_train, strict=True))
        training = {f"train{index}": source_of(law, size) for index, (law, size) in classes if all(self.n_train)}
        hypotheses = tuple({"x": test} | stack_of("train", training) for test in tests)
        return replace(model_with(tests | training, hypotheses, {"laws": self.laws}), classes=len(self.laws))


@dataclass(frozen=True, init=False, eq=False)
class Outliers:
    """Decide which of M sequences, if any, follows another law than the rest.

    A rule may name `xs` [M, |A|], `typical` and `outlier`. Under hypothesis h < M, sequence h is the outlier. Under
    hypothesis M none is, and it is right to reject.

    Args:
        typical: the law of the other sequences, [|A|].
        outlier: the law of the odd one.
        sequences: M, from 2 to 256.
        n: the length of each sequence.

    Raises:
        ValueError: if a law is none, the laws are on different alphabets, or a size is out of range.

    Examples:
        >>> Outliers([0.7, 0.3], [0.3, 0.7], sequences=4, n=20).names
        (0, 1, 2, 3)
    """

    typical: Law
    outlier: Law
    sequences: int
    n: int

    def __init__(self, typical: Values, outlier: Values, sequences: Any, n: Any) -> None:
        laws = on_one_alphabet({"typical": typical, "outlier": outlier})
        vars(self).update(
            laws,
            sequences=as_count("sequences", sequences, least=2, limit=MAX_CLASSES),
            n=as_count("n", n, least=1, limit=longest_sample(laws["typical"])),
        )

    @property
    def names(self) -> tuple[Hashable, ...]:
        """Of the sequences: 0, 1, ..."""
        return tuple(range(self.sequences))

    @functools.cached_property
    def model(self) -> Model:
        """The problem as the engine sees it. Each hypothesis puts the outlier in place of one typical sequence."""
        usual = [f"typical{index}" for index in range(self.sequences)]
        draws = dict.fromkeys(usual, source_of(self.typical, self.n))
        draws["outlier"] = source_of(self.outlier, self.n)
        hypotheses = tuple(
            stack_of("xs", ["outlier" if name == odd else name for name in usual]) for odd in [*usual, None]
        )
        known = {"typical": self.typical, "outlier": self.outlier}
        return replace(model_with(draws, hypotheses, known), classes=self.sequences)
