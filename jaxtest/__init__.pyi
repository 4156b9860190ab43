from . import features, laws, plot, stats, sweep, theory
from .counts import count_symbols, lumpable
from .divergences import entropy, jensen_shannon, kl, renyi, tilt, total_variation
from .engine import evaluate
from .engine.exact import Exact
from .engine.monte_carlo import MonteCarlo
from .engine.rare_event import RareEvent
from .estimates import Estimate
from .mismatched import Status, fit_mismatched, learn_features
from .planning.p_values import p_value
from .planning.sizes import SampleSize, sample_size
from .problem import Problem
from .results import Moments, OperatingPoint, Result
from .samples import count_cells, count_labels
from .sampling import sample_counts

__all__ = [
    "Estimate",
    "Exact",
    "Moments",
    "MonteCarlo",
    "OperatingPoint",
    "Problem",
    "RareEvent",
    "Result",
    "SampleSize",
    "Status",
    "count_cells",
    "count_labels",
    "count_symbols",
    "entropy",
    "evaluate",
    "features",
    "fit_mismatched",
    "jensen_shannon",
    "kl",
    "laws",
    "learn_features",
    "lumpable",
    "p_value",
    "plot",
    "renyi",
    "sample_counts",
    "sample_size",
    "stats",
    "sweep",
    "theory",
    "tilt",
    "total_variation",
]
