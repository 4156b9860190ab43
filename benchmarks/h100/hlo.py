"""Parses the text of XLA's compiled programs, as far as the model needs."""

import math
import re
from typing import NamedTuple

ENTRY = "ENTRY"  # the key of the computation that a program starts in
_HEADING = re.compile(r"(ENTRY )?%(\S+) .*\{")
_INSTRUCTION = re.compile(r"\s+(ROOT )?%(\S+) = (.*?) ([a-z][a-z0-9-]*)\((.*?)\)(, .*)?")
_ARRAY = re.compile(r"(pred|[a-z]+\d\w*)\[([\d,]*)\]")
_NAME = re.compile(r"%([\w.-]+)")


class Shape(NamedTuple):
    """An array's type, such as f64[5,1024]."""

    dtype: str
    dimensions: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.dimensions)

    @property
    def itemsize(self) -> int:
        bits = re.search(r"\d+", self.dtype)
        return math.ceil(int(bits[0]) / 8) if bits else 1

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize


class Instruction(NamedTuple):
    """One line of a computation. A tuple has several `shapes`, and `attributes` is the text after the operands."""

    name: str
    shapes: list[Shape]
    opcode: str
    operands: list[Instruction]
    attributes: str

    @property
    def size(self) -> int:
        return sum(shape.size for shape in self.shapes)

    @property
    def nbytes(self) -> int:
        return sum(shape.nbytes for shape in self.shapes)

    def find(self, pattern: str) -> str:
        """The pattern's group in the attributes, or nothing."""
        found = re.search(pattern, self.attributes)
        return found[1] if found else ""

    def called(self, attribute: str) -> list[str]:
        """The computations that an attribute names, if there is one."""
        return _NAME.findall(self.find(rf"\b{attribute}=(\{{.*?\}}|\S+)"))


class Computation(NamedTuple):
    """Instructions, each after its operands, and the one that gives the result."""

    instructions: list[Instruction]
    root: Instruction


def _shapes(text: str) -> list[Shape]:
    return [Shape(dtype, tuple(map(int, re.findall(r"\d+", sizes)))) for dtype, sizes in _ARRAY.findall(text)]


def parse(text: str) -> dict[str, Computation]:
    """A program's computations, by name."""
    computations = {}
    lines = iter(text.splitlines())
    for heading in filter(None, map(_HEADING.fullmatch, lines)):
        known: dict[str, Instruction] = {}
        while (line := next(lines)) != "}":
            parts = _INSTRUCTION.fullmatch(line)
            if not parts:
                raise ValueError(f"cannot read this line of HLO: {line:.200}")
            is_root, name, shapes, opcode, arguments, attributes = parts.groups(default="")
            operands = [known[each] for each in _NAME.findall(arguments)]
            known[name] = Instruction(name, _shapes(shapes), opcode, operands, attributes)
            if is_root:
                root = known[name]
        computations[ENTRY if heading[1] else heading[2]] = Computation(list(known.values()), root)
    return computations
