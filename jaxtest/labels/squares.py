"""Square matrices over the symbols, such as transition counts. Their rows stand in the order of their columns."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxtest.labels.array import alphabet_of, labelled, rounding_of, shown
from jaxtest.labels.containers import Alphabet, alphabet_from, refuse_numbers_as_text, row_labels
from jaxtest.labels.matching import SAMPLES, align, read


def depth(values: Any) -> int:
    """How many axes `values` have, in any nesting of lists, dicts, arrays, frames and chains."""
    if isinstance(values, list | tuple | Mapping):
        return 1 + depth(next(iter(values.values() if isinstance(values, Mapping) else values), 0))
    return len(getattr(getattr(values, "matrix", values), "shape", ()))


def _stacked_rows(name: str, rows: Mapping[Any, Any]) -> Any:
    """The values of a dict as a matrix. Labelled ones get a column for each key, and 0 for a label that they lack."""
    each = [read(f"{name}[{key!r}]", row) for key, row in rows.items()]
    alphabets = [alphabet for row in each if (alphabet := alphabet_of(row)) and row.ndim == 1]
    if not each or len(alphabets) < len(each):
        return read(name, each)
    labels = tuple(dict.fromkeys([*rows, *(label for alphabet in alphabets for label in alphabet.labels)]))
    refuse_numbers_as_text(labels)
    place = {label: index for index, label in enumerate(labels)}
    matrix = np.zeros((len(each), len(labels)), np.result_type(*{row.dtype for row in each}))
    for index, (row, alphabet) in enumerate(zip(each, alphabets, strict=True)):
        matrix[index, [place[label] for label in alphabet.labels]] = row
    accident = max(alphabet.accident for alphabet in [alphabet_from(labels), *alphabets])
    return labelled(matrix, Alphabet(labels, accident), max(map(rounding_of, each)))


def read_square(name: str, values: Any) -> Any:
    """As `read`, for a matrix or a list of them. The rows of a frame, or of a dict of dicts, are matched by label."""
    values = getattr(values, "matrix", values)
    if isinstance(values, list | tuple) and depth(values) > 2:
        each = align_squares({f"{name}[{index}]": matrix for index, matrix in enumerate(values)})
        return read(name, list(each.values()))
    rows = list(values) if isinstance(values, Mapping) else row_labels(values)
    matrix = _stacked_rows(name, values) if isinstance(values, Mapping) else read(name, values)
    columns = alphabet_of(matrix)
    if not rows:
        return matrix
    if columns is None and all(isinstance(row, int) for row in rows) and rows != list(range(len(rows))):
        columns = Alphabet(tuple(range(np.shape(matrix)[-1])))
    are_numbered = columns is not None and all(isinstance(label, int) for label in columns.labels)
    if rows == list(range(len(rows))) and not are_numbered:  # pandas numbers rows that have no labels
        return matrix
    if columns is None:
        return labelled(np.asarray(matrix), Alphabet(tuple(rows)))
    matrix = labelled(np.asarray(matrix), None, rounding_of(matrix))
    labels = (*columns.labels, *(row for row in rows if row not in columns.labels))
    if len(set(rows)) < len(rows) or (len(labels) > min(matrix.shape) and name.partition("[")[0] not in SAMPLES):
        raise ValueError(f"{name} needs one row for each of its columns {shown(columns.labels)}, but has {shown(rows)}")
    square = np.zeros((len(labels), len(labels)), matrix.dtype)
    square[list(map(labels.index, rows)), : matrix.shape[1]] = matrix
    return labelled(square, Alphabet(labels, columns.accident), rounding_of(matrix))


def align_squares(
    given: Mapping[str, Any], match: Callable[[dict[str, Any]], dict[str, Any]] = align
) -> dict[str, Any]:
    """As `align` or another way to `match`, for matrices [..., |A|, |A|], whose rows move with their columns."""
    matrices = {name: read_square(name, values) for name, values in given.items()}
    alphabets = {name: alphabet for name, matrix in matrices.items() if (alphabet := alphabet_of(matrix))}
    for name, alphabet in alphabets.items():
        if matrices[name].shape[-2:] != (len(alphabet.labels),) * 2:
            raise ValueError(f"{name} must be square, from row to column, but has shape {matrices[name].shape}")
    # Aligning the numbers 1, 2, ... shows where each symbol goes, and 0 where a matrix lacks one.
    numbers = {name: labelled(np.arange(len(each.labels)) + 1, each) for name, each in alphabets.items()}
    aligned = match(matrices | numbers)
    for name in alphabets:
        places = np.asarray(aligned[name])
        padded = np.pad(matrices[name], [(0, 0)] * (matrices[name].ndim - 2) + [(1, 0), (1, 0)])
        moved = padded[..., places[:, None], places]
        aligned[name] = labelled(moved, alphabet_of(aligned[name]), rounding_of(matrices[name]))
    return aligned
