"""Guarantees that hold whatever the law is."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxtest.chains import Markov
from jaxtest.checks import MAX_SYMBOLS, Values, as_count, as_law, as_numbers, as_probability
from jaxtest.engine import Method, Statistic
from jaxtest.engine.curves import Given
from jaxtest.engine.worst.alternatives import MEASURES, Alternatives
from jaxtest.estimates import Estimate
from jaxtest.labels import align, depth, labelled_like, read
from jaxtest.planning.unknown_laws import UnknownLaw


class WorstCase(NamedTuple):
    """The largest false alarm of a rule over all laws, or over a family of them.

    Attributes:
        threshold: the rule decides 1 from here up.
        false_alarm: its `value` is attained at `law`, and no law exceeds its `high`.
        law: the worst that was found, [|A|].
        certified: whether `value` is exact and `high` is proved to lie within 2% of it. If not, `high` is still a
            bound, but a worse law may exist.

    Examples:
        >>> import jaxtest as jt
        >>> worst = jt.worst_case(jt.stats.gutman, alphabet_size=2, n=50, n_train=50, threshold=0.03841)
        >>> worst.law.round(3).tolist(), worst.certified
        ([0.96, 0.04], True)
    """

    threshold: float
    false_alarm: Estimate
    law: np.ndarray
    certified: bool


class WorstMiss(NamedTuple):
    """The largest miss of a rule over some alternatives.

    Attributes:
        threshold: the rule decides 1 from here up.
        miss: its `value` is attained at `law`, and no alternative exceeds its `high`.
        law: the worst alternative that was found, [|A|].
        certified: as for a `WorstCase`.

    Examples:
        >>> import jaxtest as jt
        >>> worst = jt.worst_miss(jt.stats.hoeffding, p0=[0.8, 0.2], distance=0.2, n=50, threshold=0.05)
        >>> worst.law.round(3).tolist()
        [0.517, 0.483]
    """

    threshold: float
    miss: Estimate
    law: np.ndarray
    certified: bool


def _as_threshold(threshold: Any) -> tuple[float, float]:
    """As it was typed, and as the engine reads it."""
    typed, asked = Given.of(threshold)
    if typed is None or asked is None or np.ndim(threshold):
        raise ValueError(f"threshold must be one number, not {threshold!r:.80}")
    return float(typed[0]), float(asked[0])


def _refuse_chains(name: str, laws: Any) -> None:
    if any(isinstance(law, Markov) for law in (laws if isinstance(laws, list | tuple) else [laws])):
        raise ValueError(f"worst cases are for independent symbols, but {name} has a Markov chain. Evaluate each chain")


def _as_family(laws: Values) -> np.ndarray:
    """The laws of a list, an array, a frame or a dict that names them, as rows."""
    if isinstance(laws, Mapping) and depth(laws) > 1:
        laws = list(laws.values())
    _refuse_chains("laws", laws)
    given = read("laws", laws)
    rows = as_numbers("laws", given)
    if rows.ndim != 2 or not len(rows):
        raise ValueError(f"laws must have a row for each law, [laws, |A|], but has shape {rows.shape}")
    as_count("the number of symbols", rows.shape[1], least=2, limit=MAX_SYMBOLS)
    checked = [as_law(f"laws[{index}]", row) for index, row in enumerate(rows)]
    return labelled_like(given, np.array(checked))


def _shared(
    statistic: Statistic, alphabet_size: Any, n: Any, n_train: Any, laws: Values | None, method: Method | None
) -> UnknownLaw:
    """The question of a law that `x` and `train0` share."""
    if laws is None and alphabet_size is None:
        raise ValueError("give the alphabet_size, or else a family of laws")
    size = None if alphabet_size is None else as_count("alphabet_size", alphabet_size, least=2, limit=MAX_SYMBOLS)
    if laws is None:
        return UnknownLaw(statistic, np.ones(size or 0), n, n_train, method=method)
    family = _as_family(laws)
    if size not in (None, family.shape[1]):
        raise ValueError(f"alphabet_size is {size}, but the laws have {family.shape[1]} symbols")
    return UnknownLaw(statistic, labelled_like(family, family[0]), n, n_train, family=np.asarray(family), method=method)


def worst_case(
    statistic: Statistic,
    *,
    alphabet_size: int | None = None,
    n: int,
    n_train: Any = 0,
    threshold: float,
    laws: Values | None = None,
    method: Method | None = None,
) -> WorstCase:
    """The largest false alarm of `statistic >= threshold`, over every law that `x` and `train0` may share.

    With m the pooled counts, the false alarm is a polynomial in the law p::

        Σ_m P(statistic ≥ threshold | m) Multinomial(m; n + N, p)

    Its coefficients bound it, and close in on it as the laws are subdivided. Where there are too many types for that,
    a search by simulation finds a bad law, and fresh trials measure it. `high` is then a finite-sample bound for
    `stats.gutman` and `stats.variation`, and 1 for any other rule.

    Args:
        statistic: a function of `x` and `train0`. With `laws` it may also take `p0`, which is each law in turn.
        alphabet_size: |A|, 2 or more.
        n: the length of the test sample.
        n_train: that of the training sample.
        threshold: one number. At an observed value, the worst case is Barnard's p-value.
        laws: a family [laws, |A|] to be worst over, in place of all laws.
        method: by default `Exact` up to 1e8 types, and past that `MonteCarlo`, or `RareEvent` for an error under 0.001.

    Returns:
        The false alarm with its bound, the law that attains it, and whether that is certified.

    Raises:
        ValueError: if the statistic needs a second law or is NaN on some counts, or `Exact` is asked for too much.

    Examples:
        >>> import jaxtest as jt
        >>> chi2 = jt.theory.chi2_threshold(0.05, n=50, dof=1)
        >>> worst = jt.worst_case(jt.stats.gutman, alphabet_size=2, n=50, n_train=50, threshold=chi2)
        >>> print(f"{worst.false_alarm:.3f}")
        0.092
    """
    typed, asked = _as_threshold(threshold)
    return WorstCase(typed, *_shared(statistic, alphabet_size, n, n_train, laws, method).worst(asked)[1:])


def universal_threshold(
    statistic: Statistic,
    *,
    alphabet_size: int | None = None,
    n: int,
    n_train: Any = 0,
    false_alarm: float,
    laws: Values | None = None,
    method: Method | None = None,
) -> WorstCase:
    """The lowest threshold whose false alarm is at most `false_alarm`, for every law that `x` and `train0` may share.

    The threshold lies in a gap between the statistic's values. By enumeration it is proved to hold. Past that, it
    holds at the worst laws that a search finds, and the result is not certified: see `worst_case`.

    Args:
        statistic: a function of `x` and `train0`. With `laws` it may also take `p0`, which is each law in turn.
        alphabet_size: |A|, 2 or more.
        n: the length of the test sample.
        n_train: that of the training sample.
        false_alarm: the most that is allowed.
        laws: a family [laws, |A|] for which it must hold, in place of all laws.
        method: as for `worst_case`.

    Returns:
        The threshold, with its worst case.

    Raises:
        ValueError: as `worst_case` does, or if the statistic is +inf too often for any threshold to do.

    Examples:
        >>> import jaxtest as jt
        >>> rule = jt.universal_threshold(jt.stats.gutman, alphabet_size=2, n=50, n_train=50, false_alarm=0.05)
        >>> print(f"{rule.threshold:.4f} {rule.false_alarm:.4f}")
        0.0425 0.0485
    """
    level = as_probability("false_alarm", false_alarm)
    question = _shared(statistic, alphabet_size, n, n_train, laws, method)
    if found := question.within(level):
        return WorstCase(*found)
    raise ValueError(f"no threshold will do: for some law, statistic {question.name!r} is +inf more often than {level}")


def _as_alternatives(p0: np.ndarray, distance: Any, measure: str) -> Alternatives:
    if not isinstance(measure, str) or measure not in MEASURES:
        raise ValueError(f"measure must be {' or '.join(map(repr, MEASURES))}, not {measure!r:.80}")
    number = as_numbers("distance", distance)
    if number.ndim or not number > 0:
        raise ValueError(f"distance must be one positive number, not {distance!r:.80}")
    if measure == "kl" and not p0.all():
        raise ValueError(
            "p0 gives a symbol no chance, so laws as like it as you please are infinitely far from it by 'kl'. "
            "Leave that symbol out, or use measure='total_variation'"
        )
    among = Alternatives(np.asarray(p0), float(number), measure)
    if among.excess(among.farthest) < 0:
        most = MEASURES[measure](among.farthest, among.p0)
        raise ValueError(f"no law is {float(number):g} from p0 by {measure!r}: the furthest is {most:.6g} away")
    return among


def worst_miss(
    statistic: Statistic,
    *,
    p0: Values,
    distance: float | None = None,
    measure: str = "kl",
    n: int,
    n_train: Any = 0,
    threshold: float,
    laws: Values | None = None,
    method: Method | None = None,
) -> WorstMiss:
    """The largest miss of `statistic >= threshold`, over every p1 at least `distance` from `p0` (Theorem 2.3).

    `x` and `train1` follow the alternative, and `train0` follows `p0`. The routes are those of `worst_case`.

    Args:
        statistic: a function of the samples and `p0`. With `laws` it may also take `p1`, which is each law in turn.
        p0: the law under hypothesis 0, [|A|].
        distance: the least that an alternative lies from `p0`.
        measure: "kl" for D(p1‖p0), or "total_variation".
        n: the length of the test sample.
        n_train: those of the training samples: one number or a pair.
        threshold: one number.
        laws: a family [laws, |A|] of alternatives, in place of a distance.
        method: as for `worst_case`.

    Returns:
        The miss with its bound, the alternative that attains it, and whether that is certified.

    Raises:
        ValueError: if no law is that far away, the statistic is NaN on some counts, or `Exact` is asked for too much.

    Examples:
        >>> import jaxtest as jt
        >>> worst = jt.worst_miss(jt.stats.hoeffding, p0=[0.5, 0.3, 0.2], distance=0.2, n=100, threshold=0.05)
        >>> print(f"{worst.miss:.4f} {worst.certified}")
        0.0011 True
    """
    typed, asked = _as_threshold(threshold)
    if (distance is None) == (laws is None):
        raise ValueError("give either the distance of the alternatives from p0, or a family of laws")
    _refuse_chains("p0", p0)
    law = as_law("p0", p0)
    if len(law) < 2:
        raise ValueError("p0 needs two symbols or more, for there to be an alternative")
    among = family = None
    if laws is None:
        among = _as_alternatives(law, distance, measure)
    else:
        aligned = align({"p0": law, "laws": _as_family(laws)})
        law = aligned["p0"]
        family = np.asarray(aligned["laws"])
        if family.shape[1] != len(law):
            raise ValueError(f"p0 has {len(law)} symbols, but the laws have {family.shape[1]}")
    question = UnknownLaw(statistic, law, n, n_train, p0=law, family=family, method=method)
    return WorstMiss(typed, *question.worst(asked, among)[1:])
