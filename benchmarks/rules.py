"""Every statistic, and one written by a user (`own`)."""

from benchmarks.comparison import Row, compare, with_mean
from benchmarks.peers import NUMPY_TERMS


def run(quick: bool) -> list[Row]:
    return with_mean([compare(name, 20, 100, quick) for name in (["own"] if quick else NUMPY_TERMS)])
