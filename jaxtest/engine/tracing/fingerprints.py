"""Knowing a statistic again, in another process, by what it computes."""

import functools
import hashlib
import re
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal

from jaxtest.engine.tracing import traces
from jaxtest.engine.tracing.bound import Bound
from jaxtest.engine.tracing.programs import MOST_KEPT, Program

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def runs_foreign_code(statistic: Bound) -> bool:
    """Whether the statistic calls code that its trace does not show, as a callback to the host does."""
    return any(each.primitive.name in traces.FOREIGN for each in traces.equations(statistic.program.jaxpr))


def _contents(array: Any) -> bytes:
    if jax.dtypes.issubdtype(jax.typeof(array).dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return hashlib.sha256(np.asarray(array).tobytes()).digest()


def _pieces_of(value: Any) -> Iterator[bytes]:
    """Bytes that tell a parameter of an operation from any other, a whole trace included."""
    if isinstance(value, Jaxpr):
        yield from map(_contents, value.consts)
        yield from _operations(value)
    elif isinstance(value, tuple):
        for part in value:
            yield from _pieces_of(part)
    elif isinstance(value, np.ndarray):
        yield _contents(value)
    elif not callable(value):  # such as a derivative rule or a callback, whose text says nothing
        yield _ADDRESS.sub("", repr(value)).encode()


def _operations(jaxpr: Jaxpr) -> Iterator[bytes]:
    numbering: dict[Any, int] = {}

    def names(atoms: Any) -> bytes:
        found = [
            (
                str(atom.aval),
                _contents(atom.val) if isinstance(atom, Literal) else numbering.setdefault(atom, len(numbering)),
            )
            for atom in atoms
        ]
        return repr(found).encode()

    yield names(jaxpr.all_invars)
    for equation in jaxpr.eqns:
        yield from (equation.primitive.name.encode(), names(equation.invars), names(equation.outvars))
        callee = traces.callee(equation)
        yield from _pieces_of(tuple(equation.params.items()) if callee is None else callee)
    yield names(jaxpr.outvars)


@functools.lru_cache(maxsize=MOST_KEPT)
def _of_program(program: Program) -> bytes:
    return hashlib.sha256(b"\0".join([repr(program.inputs).encode(), *_operations(program.jaxpr)])).digest()


def of_trace(statistic: Bound) -> bytes:
    """A digest of the statistic's operations and of every number in them, but for the laws that it is given.

    Those are the problem's to tell apart, and their last bits can differ from one processor to another.
    """
    laws = statistic.origin.law_places
    numbers = [
        laws[place].encode() if place in laws else _contents(each) for place, each in enumerate(statistic.constants)
    ]
    return hashlib.sha256(b"\0".join([_of_program(statistic.program), *numbers])).digest()
