"""Tallies of a statistic's values under weights kept as logs, which `Exact` and `RareEvent` share.

A bin records the least and greatest value that fell in it, so bins need no stored edges: any increasing map
from values to bins will do, every bin's least value is a threshold whose errors the tally gives exactly,
and a bin that holds a single value is seen to be a tie.

`binning` is that map. A kernel adds values to a `running` tally, and the host merges and reads the finished `tally`.
"""

from jaxtest.engine.weighted.binning import Binning
from jaxtest.engine.weighted.running import LOG_RANGE, Running
from jaxtest.engine.weighted.tally import Bins, Summary, Tally, log_sums, log_sums_onwards, merge, moments

__all__ = [
    "LOG_RANGE",
    "Binning",
    "Bins",
    "Running",
    "Summary",
    "Tally",
    "log_sums",
    "log_sums_onwards",
    "merge",
    "moments",
]
