"""Ties a statistic to a model: what it needs, and whether it can run."""

import functools
import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxtest.chains import OnSymbols
from jaxtest.checks import FLOAT64_ROUNDING
from jaxtest.engine import devices
from jaxtest.engine.tracing import programs, widths
from jaxtest.engine.tracing.bound import Bound, Origin, Statistic
from jaxtest.labels import SAMPLES, on_alphabet, rounding_of
from jaxtest.model import TEST_SAMPLES, Model
from jaxtest.symbol_sums import plain_sums
from jaxtest.tuning import Tuning

KNOWN_LAWS = ("p0", "p1", "laws", "typical", "outlier")
WHICH_COUNTS = (
    "On a Markov source it gets transition counts [|A|, |A|]. Use a statistic of those from jaxtest.markov, or wrap "
    "one of symbol counts in jaxtest.markov.on_symbols"
)


def _check_result(origin: Origin, result: Any) -> None:
    """Refuse a statistic that does not return one real number, or a rule that does not return one for each class."""
    shape = () if origin.classes is None else (origin.classes,)
    if getattr(result, "shape", None) == shape and result.dtype.kind != "c":
        return
    found = f"{result.dtype} of shape {result.shape}" if hasattr(result, "shape") else type(result).__name__
    if origin.classes is None:
        raise ValueError(f"statistic {origin.name!r} must return one real scalar for a trial, but returns {found}")
    raise ValueError(
        f"rule {origin.name!r} must return an array with a real score for each of the {origin.classes} classes, "
        f"of shape {shape}, but returns {found}"
    )


def _trace(origin: Origin, shapes: Mapping[str, tuple[int, ...]], laws: Mapping[str, Any], tuning: Tuning) -> Bound:
    """The statistic as a program of inputs of these `shapes`, with the `laws` among its constants."""
    inputs = tuple(shapes)
    signature = inspect.signature(origin.function)

    def traced(dtype: type) -> Any:
        def call(*arrays: Array) -> Any:
            given = {**dict(zip(inputs, arrays, strict=True)), **laws}
            arguments = inspect.BoundArguments(signature, {k: given[k] for k in signature.parameters if k in given})
            return origin.function(*arguments.args, **arguments.kwargs)

        types = [jax.ShapeDtypeStruct(shapes[name], dtype if name in SAMPLES else np.float64) for name in inputs]
        with jax.default_matmul_precision("highest"), plain_sums(True):  # the same trace whatever the device
            return np.dtype(dtype), *widths.trace_in_float64(call, types)

    try:
        try:
            dtype, parts, result = traced(np.float64)  # products of large counts would wrap around as integers
        except TypeError, ValueError:
            dtype, parts, result = traced(np.int64)  # for statistics that index with counts
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(
            f"statistic {origin.name!r} cannot be traced: use jax.numpy in place of numpy, jnp.asarray(table)[x] "
            f"to look counts up, and jnp.where in place of `if` and masks ({str(error).splitlines()[0]})"
        ) from error
    except Exception as error:
        raise ValueError(f"statistic {origin.name!r} fails on this problem: {type(error).__name__}: {error}") from error
    _check_result(origin, result)
    program, constants, scalar_places = programs.split(parts, inputs, dtype)
    law_places = {place: name for place, array in enumerate(constants) for name, law in laws.items() if array is law}
    law_places |= {place: name for place, name in enumerate(inputs, len(constants)) if name in KNOWN_LAWS}
    return Bound(constants, program, replace(origin, law_places=law_places, scalar_places=scalar_places), tuning)


def _lack(argument: str, model: Model) -> str:
    """Why a problem does not offer this argument."""
    offered = ", ".join([*model.shapes, *model.known])
    if argument == "train" and "laws" in model.known:
        return "training data (train), but n_train does not give every class samples"
    if model.classes or argument not in ("p0", "p1", "train0", "train1"):
        return f"{argument}, but this problem passes only {offered}"
    if argument in KNOWN_LAWS:
        return f"the law {argument}, but the problem has none"
    if argument == "train1" and len(model.hypotheses) == 1:
        return "training data (train1), for which the problem needs p1 or train_laws, and a second size in n_train"
    return f"training data ({argument}), but n_train gives it no samples"


def _wanted(name: str, function: Statistic, model: Model) -> set[str]:
    """The arguments that the engine must supply."""
    if not callable(function):
        raise ValueError(f"statistic {name!r} must be a function, not {function!r:.80}")
    offered = {*model.shapes, *model.known}
    wanted = set()
    try:
        parameters = inspect.signature(function).parameters
    except ValueError as error:
        raise ValueError(f"statistic {name!r} has a bad setting: {error.__cause__ or error}") from None
    for argument, parameter in parameters.items():
        required = parameter.default is parameter.empty
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if required and argument not in SAMPLES + KNOWN_LAWS:
            raise ValueError(
                f"statistic {name!r} takes the unknown argument {argument!r}; the engine passes only "
                f"{', '.join(SAMPLES + KNOWN_LAWS)}, so bind anything else with functools.partial"
            )
        if required and argument not in offered:
            raise ValueError(f"statistic {name!r} needs {_lack(argument, model)}")
        if required or (parameter.default is None and argument in offered):
            wanted.add(argument)
    return wanted


def _summing_transitions(statistic: Statistic) -> Statistic:
    """A statistic of symbol counts, as one of transition counts."""
    signature = inspect.signature(statistic)

    @functools.wraps(statistic)
    def call(*args: Any, **keywords: Any) -> Any:
        given = signature.bind_partial(*args, **keywords)
        given.arguments.update({name: each.sum(axis=-2) for name, each in given.arguments.items() if name in SAMPLES})
        return statistic(*given.args, **given.kwargs)

    return call


def _bound(model: Model, name: str, function: Any, tuning: Tuning) -> Bound:
    """One statistic, checked and traced."""
    is_marked = isinstance(function, OnSymbols)
    function = function.statistic if is_marked else function
    stationary = model.stationary if is_marked else None
    wanted = _wanted(name, function, model)
    named: dict[str, Any] = {law: values for law, values in (stationary or model.known).items() if law in wanted}
    for law, values in named.items():
        if values is None:
            raise ValueError(f"statistic {name!r} needs the stationary law of {law}, but that has more than one")
    laws = {law: jax.device_put(np.asarray(values)) for law, values in named.items()}
    roundings = {law: max(rounding_of(values), FLOAT64_ROUNDING) for law, values in named.items()}
    offered = model.shapes
    test = next(sample for sample in TEST_SAMPLES if sample in offered)
    shapes = {sample: offered[sample] for sample in SAMPLES if sample in wanted} or {test: offered[test]}
    unordered = [np.ones(offered[test][-1])]
    orders = [model.symbols] if model.symbols is not None else list(model.known.values()) or unordered
    gets_transitions = model.stationary is not None and not is_marked
    with on_alphabet(function, orders[0], orders[-1], laws.values(), squares=gets_transitions) as aligned:
        origin = Origin(
            name, _summing_transitions(aligned) if stationary else aligned, roundings, classes=model.classes
        )
        try:
            bound = _trace(origin, shapes, laws, tuning)
        except ValueError as error:
            if gets_transitions:
                raise ValueError(f"{error}. {WHICH_COUNTS}") from error
            raise
    if gets_transitions and bound.lumpable:
        raise ValueError(f"statistic {name!r} is marked lumpable, and so is one of symbol counts. {WHICH_COUNTS}")
    return bound


def prepare(model: Model, statistics: Mapping[str, Statistic]) -> dict[str, Bound]:
    """Check and trace each statistic, without running any. Raises ValueError for one that cannot run."""
    if not isinstance(statistics, Mapping) or not statistics:
        raise ValueError(f'statistics must map names to functions, as in {{"g": stats.gutman}}, not {statistics!r:.80}')
    tuning = Tuning.current()
    with devices.settings():
        return {name: _bound(model, name, function, tuning) for name, function in statistics.items()}


def shortened(statistic: Bound, rows: int) -> Bound:
    """The same statistic for the short form of that many `rows`, where the laws too differ from trial to trial."""
    origin = statistic.origin
    short = _trace(origin, dict.fromkeys([*statistic.samples, *origin.laws], (rows,)), {}, statistic.tuning)
    return short.order_only() if origin.order_only else short
