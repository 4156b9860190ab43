"""The bytes that one launch reads from the card's memory and writes to it.

An operand is read at most once. A slice or gather reads only what it takes, and an update in place touches only what it
changes. Nothing is charged for scattered addresses or contended atomics, and nothing saved by the L2 cache.
"""

from collections import defaultdict

from benchmarks.h100.hlo import Computation, Instruction

SLICES = {"slice", "dynamic-slice", "gather"}
UPDATES = {"dynamic-update-slice", "scatter"}
WHOLE = "whole"  # stands for every reader that needs all of an array

type Needs = dict[str, int]  # the elements of an array that each of its readers needs


def _results(instruction: Instruction) -> list[Instruction]:
    """The instructions whose values are stored, where this one is the root."""
    if instruction.opcode in {"tuple", "bitcast"}:
        return [each for operand in instruction.operands for each in _results(operand)]
    return [instruction]


def _targets(update: Instruction) -> int:
    """How many of an update's first operands it changes in place. A scatter may change several."""
    return len(update.shapes)


def _changed(update: Instruction) -> int:
    """The most elements that an update changes in each of its targets."""
    values = update.operands[-1 if update.opcode == "scatter" else 1]
    return min(values.size, update.shapes[0].size)


def _written(result: Instruction) -> int:
    if result.opcode in UPDATES:
        return _changed(result) * sum(shape.itemsize for shape in result.shapes)
    return result.nbytes


def _needs(reader: Instruction, place: int, own: Needs, is_stored: bool) -> Needs:
    """What a reader needs of its operand at `place`, given what is needed of its `own` value."""
    operand = reader.operands[place]
    if reader.opcode in SLICES and place == 0:
        return {reader.name: min(sum(own.values()), reader.size)}
    if reader.opcode in UPDATES and is_stored and place < _targets(reader):
        return {reader.name: _changed(reader)} if reader.opcode == "scatter" else {}
    if operand.size == reader.size and reader.opcode not in {"sort", "dot", "custom-call"}:  # element by element
        return own
    return {WHOLE: operand.size}


def bytes_moved(fused: Computation) -> int:
    """By a fusion, which keeps everything between its parameters and its results in registers."""
    results = {each.name: each for each in _results(fused.root)}
    needs: dict[str, Needs] = defaultdict(dict)
    moved = sum(map(_written, results.values()))
    for instruction in reversed(fused.instructions):
        own = needs[instruction.name]
        is_stored = instruction.name in results
        if is_stored:
            own[WHOLE] = instruction.size
        if instruction.opcode == "parameter" and instruction.size:
            moved += min(sum(own.values()), instruction.size) * instruction.nbytes // instruction.size
        for place, operand in enumerate(instruction.operands):
            needs[operand.name] |= _needs(instruction, place, own, is_stored)
    return moved


def alone(instruction: Instruction) -> Computation:
    """An instruction that XLA did not fuse, as a fusion of just itself."""
    parameters = {each.name: each._replace(opcode="parameter", operands=[]) for each in instruction.operands}
    return Computation([*parameters.values(), instruction], instruction)
