"""The labels of symbols: read from users' containers, carried on arrays, and matched between inputs.

`read` turns anything labelled into a `Labelled` array, and `align` puts several inputs in one order or refuses them.
Lists and NumPy and JAX arrays have no labels, and pass through both untouched.

Each module imports only those before it: `containers`, `array`, `matching`, `tracing`.
"""

from jaxtest.labels.array import Labelled, alphabet_of, labelled, labelled_like, rounding_of, unlabelled
from jaxtest.labels.containers import Alphabet, is_missing, read_observations, refuse_numbers_as_text
from jaxtest.labels.matching import LAWS, OVER_SYMBOLS, SAMPLES, align, read, refuse_crossed_rows
from jaxtest.labels.tracing import on_alphabet

__all__ = [
    "LAWS",
    "OVER_SYMBOLS",
    "SAMPLES",
    "Alphabet",
    "Labelled",
    "align",
    "alphabet_of",
    "is_missing",
    "labelled",
    "labelled_like",
    "on_alphabet",
    "read",
    "read_observations",
    "refuse_crossed_rows",
    "refuse_numbers_as_text",
    "rounding_of",
    "unlabelled",
]
