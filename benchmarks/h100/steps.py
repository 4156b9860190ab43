"""Walks a compiled program, and lists what the card would do: launches, waits for the host, and callbacks to it."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from benchmarks.h100 import hlo, traffic
from benchmarks.h100.hlo import Instruction

# These only name or arrange buffers.
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "opt-barrier", "add-dependency"}
ASSUMED_TRIPS = 16  # of a loop that neither XLA nor the run on the CPU has counted
SORT_TILE = 2**11  # elements of a row that XLA's own sort orders in shared memory, in one launch


class Step(NamedTuple):
    """Something that happens a number of `times` in one call, on average. It is a `guess` if nothing counted them."""

    kind: Literal["launch", "wait", "callback"]
    name: str
    times: float
    nbytes: int = 0  # each time
    guess: bool = False


def _bitonic_passes(length: int) -> int:
    """One sorts the tiles. The kth doubling after that takes k passes between tiles, and one within them."""
    doublings = max(math.ceil(math.log2(length / SORT_TILE)), 0)
    return 1 + sum(k + 1 for k in range(1, doublings + 1))


class _Walk:
    def __init__(self, text: str, outcomes: Mapping[str, Mapping[int, int]]) -> None:
        self.computations = hlo.parse(text)
        self.outcomes = outcomes

    def computation(self, name: str, times: float) -> Iterator[Step]:
        for instruction in self.computations[name].instructions if times else []:
            yield from self.instruction(instruction, times)

    def instruction(self, instruction: Instruction, times: float) -> Iterator[Step]:
        opcode = instruction.opcode
        if opcode in FREE or opcode.endswith("-done"):
            return
        if opcode == "while":
            yield from self.loop(instruction, times)
        elif opcode == "conditional":
            yield from self.conditional(instruction, times)
        elif opcode in {"call", "call-start", "async-start"}:
            (name,) = instruction.called("(?:to_apply|calls)")
            yield from self.computation(name, times)
        elif opcode == "custom-call":
            yield from self.library_call(instruction, times)
        elif opcode == "sort":
            axis = int(instruction.find(r"dimensions=\{(\d+)\}"))
            passes = _bitonic_passes(instruction.shapes[0].dimensions[axis])
            yield Step("launch", instruction.name, times * passes, 2 * instruction.nbytes)
        elif opcode == "copy-start":
            yield Step("launch", instruction.name, times, 2 * instruction.operands[0].nbytes)
        else:
            names = instruction.called("calls")
            fused = self.computations[names[0]] if names else traffic.alone(instruction)
            yield Step("launch", instruction.name, times, traffic.bytes_moved(fused))

    def seen(self, instruction: Instruction) -> Mapping[int, int]:
        """How a loop or conditional went on the CPU, by the label that `branches` gave it."""
        return self.outcomes.get(instruction.find(r'op_name="[^"]*?(\w+)/(?:while|cond)"'), {})

    def loop(self, instruction: Instruction, times: float) -> Iterator[Step]:
        """Unless XLA knows the trips, the host reads the loop's test before each one, and once more at the end."""
        (test,) = instruction.called("condition")
        (body,) = instruction.called("body")
        if known := instruction.find(r'"known_trip_count":\{"n":"(\d+)"'):
            yield from self.computation(body, times * int(known))
            return
        seen = self.seen(instruction)
        trips = seen.get(1, 0) / seen[0] if seen else ASSUMED_TRIPS
        tests = times * (trips + 1)
        yield Step("wait", instruction.name, tests, guess=not seen)
        yield from self.computation(test, tests)
        yield from self.computation(body, times * trips)

    def conditional(self, instruction: Instruction, times: float) -> Iterator[Step]:
        """The host reads which branch to launch. If that was never counted, all are charged."""
        branches = instruction.called("branch_computations")
        branches += instruction.called("false_computation") + instruction.called("true_computation")
        seen = self.seen(instruction)
        yield Step("wait", instruction.name, times, guess=not seen)
        for index, branch in enumerate(branches):
            share = seen.get(index, 0) / sum(seen.values()) if seen else 1
            yield from self.computation(branch, times * share)

    def library_call(self, instruction: Instruction, times: float) -> Iterator[Step]:
        target = instruction.find(r'custom_call_target="(.*?)"')
        read = sum(operand.nbytes for operand in instruction.operands)
        if "callback" in target:
            yield Step("callback", instruction.name, times, read + instruction.nbytes)
        elif "cub_sort" in target:  # a radix sort counts the keys' digits, then moves everything once for each byte
            keys = instruction.operands[0].shapes[0]
            yield Step("launch", f"{instruction.name} (digits)", times, keys.nbytes)
            yield Step("launch", f"{instruction.name} (radix sort)", times * keys.itemsize, 2 * read)
        elif target != "AllocateBuffer":
            has_workspace = "cublas" in target and len(instruction.shapes) > 1
            results = instruction.shapes[:-1] if has_workspace else instruction.shapes
            yield Step("launch", instruction.name, times, read + sum(shape.nbytes for shape in results))


def steps(text: str, outcomes: Mapping[str, Mapping[int, int]]) -> list[Step]:
    """What one call of a program does, given the `branches.Outcomes` of its loops and conditionals."""
    return list(_Walk(text, outcomes).computation(hlo.ENTRY, 1))
