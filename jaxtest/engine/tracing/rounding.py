"""A bound on the rounding error of a statistic's value, derived from its trace.

Each operation rounds its own result by a known amount, which reaches the value times the value's derivative in that
result. The bound adds those products up (Linnainmaa, 1976). One backward pass gives all the derivatives: every
operation is handed a *meter*, and on the way back adds its product to the meter's gradient.

Errors are counted in float64's unit roundoff, so that those of tiny values do not underflow, and relative to any value
above 1, so that those of huge ones do not overflow.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn

from jaxtest.engine.tracing import traces
from jaxtest.engine.tracing.programs import MOST_KEPT, Program
from jaxtest.labels import SAMPLES

type Meters = dict[tuple[int, ...], Array]

UNIT = 2.0**-53  # float64's unit roundoff
HUGE = 1e290  # the most that an error is divided by, which leaves room above the smallest float
MARGIN = 2  # for terms of second order, and for XLA's rewrites, such as a division into two steps

# How many roundings the result of each kind of operation may be off by.
ELEMENTARY = 8
SPECIAL = 32  # of its result and of its arguments too, since these functions cancel inside
SOLVED = 2**14  # an iteration, or code that the trace does not show, is held to about 12 digits
_EXACT = traces.MOVES | traces.names("ceil floor imag iota real round scatter scatter-max scatter-min")
_ARITHMETIC = traces.names("add add_any mul rem square sub")
_LINEAR = traces.names("add add_any convert_element_type cumsum reduce_sum sub")  # so a finite slope stays finite
_SUMS = traces.names("cumsum dot_general reduce_sum")
_PRODUCTS = traces.names("cumprod integer_pow reduce_prod")
_ELEMENTARY = traces.names(
    "acos asin atan atan2 cbrt cos cosh exp exp2 expm1 log log1p log2 logistic pow rsqrt sin sinh tan tanh"
)
_ITERATIONS = traces.FOREIGN | {"while", traces.OWN_BATCHING}
MOST_JACOBIAN_COLUMNS = 256  # a loop of unknown length is run once for each number that it takes, up to this many

# And the numbers that a statistic is given.
SCALAR = 2
LAW = 16  # a named family's law comes through a few logs and exponentials
NARROW_LAW = 4  # in its own type, if that is narrower. More would join values that differ, at a large n
TABLE = 256  # the user's array may hold differences, such as log(p1) - log(p0), of larger numbers than it shows


def _is_float(value: Any) -> bool:
    return jnp.issubdtype(jax.typeof(value).dtype, jnp.inexact)


def _units(dtype: Any) -> float:
    """One rounding in this type, in float64's."""
    return float(jnp.finfo(dtype).eps) / 2 / UNIT


def _size(value: Any) -> Array:
    return jnp.abs(value).astype(np.float64)


def _finite(value: Any) -> Array:
    """`value`, with 0 for infinities and NaN. Those come from branches not taken, and from exact zeros."""
    return jnp.where(jnp.isfinite(value), value, 0)


def _own_error(equation: JaxprEqn, inputs: Sequence[Any], output: Array) -> tuple[Array, int]:
    """What an operation adds to the error of its `output`, and how many roundings to charge to its inputs."""
    name = equation.primitive.name
    size = _size(output)
    if name in _ELEMENTARY:
        return ELEMENTARY * size, 0
    if name in ("div", "sqrt"):
        return size, 0
    if name in _ARITHMETIC or name == "convert_element_type":
        error = size
        whole = functools.reduce(jnp.logical_and, [value == jnp.floor(value.real) for value in inputs])
    elif name in _SUMS | _PRODUCTS:
        steps = abs(equation.params["y"]) if name == "integer_pow" else _terms(equation, inputs[0])
        size = _size(traces.bind(equation, *map(jnp.abs, inputs))[0]) if name in _SUMS else size
        error = steps * size
        whole = jnp.stack([jnp.all(value == jnp.floor(value.real)) for value in inputs]).all() & (size >= 1)
    elif traces.names_within(equation) & _ITERATIONS:
        return SOLVED * size, SPECIAL
    elif traces.is_sealed(equation):
        return ELEMENTARY * size, ELEMENTARY // 2
    else:
        return SPECIAL * size, SPECIAL
    # Whole numbers are added and multiplied exactly, for as long as the type can hold each one.
    return jnp.where(whole & (size * _units(output.dtype) < 1 / UNIT), 0, error), 0


def _terms(equation: JaxprEqn, operand: Any) -> int:
    """How many terms go into each result of a sum or product along some axes."""
    params = equation.params
    if "dimension_numbers" in params:
        axes = params["dimension_numbers"][0][0]
    else:
        axes = params["axes"] if "axes" in params else [params["axis"]]
    return math.prod(operand.shape[axis] for axis in axes)


def _with_pullback(equation: JaxprEqn, function: Callable[..., Any], inputs: Sequence[Any]) -> tuple[Any, Any]:
    """`jax.vjp`, but for operations that JAX cannot differentiate backwards too. The pullback of those is None."""
    if equation.primitive.name != "while":
        with contextlib.suppress(NotImplementedError, ValueError):
            return jax.vjp(function, *inputs)
    return function(*inputs), None


def _slopes_of_loop(function: Callable[..., Any], inputs: Sequence[Any], slopes: Sequence[Any]) -> list[Any]:
    """The pullback of a loop of unknown length, by differentiating it forwards."""
    floats = {index: value for index, value in enumerate(inputs) if _is_float(value)}

    def weighted(floats: dict[int, Any]) -> Array:
        outputs = function(*(floats.get(index, value) for index, value in enumerate(inputs)))
        pairs = zip(slopes, outputs, strict=True)
        return sum(((slope * output).sum() for slope, output in pairs if _is_float(output)), jnp.zeros(()))

    found = {}
    if 0 < sum(map(np.size, floats.values())) <= MOST_JACOBIAN_COLUMNS:
        with contextlib.suppress(NotImplementedError, ValueError):
            found = jax.jacfwd(weighted)(floats)
    return [found.get(index) for index in range(len(inputs))]


def _shapes(equation: JaxprEqn) -> set[tuple[int, ...]]:
    return {getattr(each.aval, "shape", ()) for each in [*equation.invars, *equation.outvars]}


def _metered(equation: JaxprEqn, meters: Meters, operands: list[Any]) -> list[Any]:
    """One operation that rounds. Its backward pass adds its part of the error to the gradient of the meters."""
    function = functools.partial(traces.bind, equation)
    shapes = _shapes(equation)

    @jax.custom_vjp
    def call(meters: Meters, *inputs: Any) -> list[Any]:
        return function(*inputs)

    def forward(meters: Meters, *inputs: Any) -> tuple[list[Any], Any]:
        outputs, pullback = _with_pullback(equation, function, inputs)
        return outputs, (inputs, outputs, pullback)

    def backward(saved: Any, slopes: list[Any]) -> tuple[Any, ...]:
        inputs, outputs, pullback = saved
        earlier = pullback(slopes) if pullback else _slopes_of_loop(function, inputs, slopes)
        earlier = [slope if slope is not None and slope.dtype.kind in "fc" else None for slope in earlier]
        if equation.primitive.name not in _LINEAR:
            earlier = [None if slope is None else _finite(slope) for slope in earlier]
        parts, input_roundings = [], 0
        for slope, output in zip(slopes, outputs, strict=True):
            if _is_float(output):
                own, input_roundings = _own_error(equation, inputs, output)
                parts.append(_units(output.dtype) * _finite(_size(slope) * own))
        for slope, value in zip(earlier, inputs, strict=True):
            if input_roundings and slope is not None:
                parts.append(input_roundings * _units(slope.dtype) * _finite(_size(slope * value)))
        errors = {shape: [part for part in parts if part.shape == shape] for shape in shapes}
        return {shape: functools.reduce(jnp.add, each) if each else None for shape, each in errors.items()}, *earlier

    call.defvjp(forward, backward)
    return call({shape: meters[shape] for shape in shapes}, *map(jnp.asarray, operands))


def _rounds(equation: JaxprEqn) -> bool:
    if equation.primitive.name != "convert_element_type":
        return equation.primitive.name not in _EXACT
    before, after = (np.dtype(each[0].aval.dtype) for each in (equation.invars, equation.outvars))  # type: ignore[attr-defined]
    return before.kind != "b" and (before.kind != "f" or before.itemsize > after.itemsize)


def _run(meters: Meters, jaxpr: Jaxpr, inputs: list[Any], counts: Sequence[Any] = ()) -> list[Any]:
    def apply(equation: JaxprEqn, operands: list[Any]) -> list[Any]:
        name = equation.primitive.name
        if name == "stop_gradient":  # it stops no error
            return operands
        if name in ("cond", "scan"):
            return traces.control_flow(
                equation, operands, lambda body, given: _run(meters, body, [*body.consts, *given])
            )
        if not equation.outvars:  # such as a print, which must not happen twice
            return []
        if not any(jnp.issubdtype(each.aval.dtype, jnp.inexact) for each in equation.outvars):  # type: ignore[attr-defined]
            return traces.bind(equation, *map(jax.lax.stop_gradient, operands))
        is_sample_size = name == "reduce_sum" and any(operands[0] is each for each in counts)
        if is_sample_size or not _rounds(equation):
            return traces.bind(equation, *operands)
        return _metered(equation, meters, operands)

    return traces.interpret(jaxpr, inputs, apply, keep_sealed=True)


def _meters(jaxpr: Jaxpr) -> Meters:
    """A meter for each shape of array. Errors are added entry by entry, which XLA fuses, and summed only at the end."""
    return {shape: jnp.zeros(shape) for equation in traces.equations(jaxpr) for shape in _shapes(equation)}


def _error_from_law(law: Array, slope: Array, rounding: Array) -> Array:
    """The rounded law and the one on paper both sum to 1, so what all symbols' slopes share cancels."""
    slope = _finite(slope)
    centred = _size(slope - (slope * law).sum(axis=-1, keepdims=True))
    return (((LAW + NARROW_LAW * rounding / UNIT) * centred + SCALAR * _size(slope)) * law).sum()


@functools.lru_cache(maxsize=MOST_KEPT)
def error_program(program: Program, laws: tuple[int, ...]) -> Program:
    """A program for the bound on the error of `program`, whose arguments at the places `laws` are laws.

    It takes its own constants; the relative rounding of each law; the `uncertainty` of each of the program's constants;
    and then all that the program takes.
    """

    def bound(roundings: Array, uncertainties: list[Array], arguments: list[Array]) -> Array:
        counts = [
            array for name, array in zip(program.inputs, arguments[len(constants) :], strict=True) if name in SAMPLES
        ]

        def value_of(meters: Meters, floats: dict[int, Array]) -> Array:
            given = [floats.get(index, argument) for index, argument in enumerate(arguments)]
            return jnp.asarray(_run(meters, program.jaxpr, given, counts)[0], np.float64)

        places = [index for index in range(len(uncertainties)) if _is_float(arguments[index])]
        value, pullback = jax.vjp(
            value_of, _meters(program.jaxpr), {index: arguments[index] for index in [*places, *laws]}
        )
        errors, slopes = pullback(1 / jnp.clip(jnp.abs(value), 1, HUGE))
        error = sum((each.sum() for each in errors.values()), jnp.zeros(()))
        for index, slope in slopes.items():
            if index in laws:
                error += _error_from_law(arguments[index], slope, roundings[laws.index(index)])
            else:
                error += _finite(_size(slope) * uncertainties[index]).sum()
        return jnp.where(jnp.isfinite(value), _finite(error), 0)

    constants = program.constant_types
    shapes = [() if place in laws else constant.shape for place, constant in enumerate(constants)]
    uncertainties = [jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes]
    jaxpr = jax.make_jaxpr(bound)(np.zeros(len(laws)), uncertainties, [*constants, *program.input_types])
    return Program((program.key, laws), program.inputs, program.dtype, traces.pruned(jaxpr))


def absolute(errors: Any, values: Any) -> Any:
    """The bounds on the errors of `values`, from what `error_program` gives for them, in NumPy or in JAX."""
    return errors * (MARGIN * UNIT * abs(values).clip(1, HUGE))


def uncertainty(constant: Any, is_scalars: bool) -> np.ndarray:
    """How far each entry of a statistic's constant may be from the number that the user meant, in unit roundoffs."""
    if not jnp.issubdtype(constant.dtype, jnp.floating):
        return np.zeros(constant.shape)
    values = np.nan_to_num(np.asarray(constant, np.float64), posinf=0, neginf=0).clip(-HUGE, HUGE)
    error = SCALAR * _units(constant.dtype) * np.abs(values)
    if not is_scalars and values.size:
        error += TABLE * np.minimum(np.abs(values), np.ptp(values))
    return np.where((values % 1 == 0) & (np.abs(values) * _units(constant.dtype) < 1 / UNIT), 0, error)
