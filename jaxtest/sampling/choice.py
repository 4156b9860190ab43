"""Which sampler to use: they draw from the same law, so the cheapest one for the job."""

import numpy as np

from jaxtest.sampling import alias, inversion, sparse, tables, tree

Sampler = tables.Tables | sparse.Sparse | inversion.Inversion

# Nanoseconds on one CPU core, roughly. Only their ratios matter.
LOOKUP, TABLE_ENTRY, SYMBOL, COMPUTED = 1.6, 17.0, 2.4, 6.0
ACCELERATOR_GAIN = 100  # draws run that much faster there, while tables are still built on the host


def sampler_for(p: np.ndarray, n: int, trials: int, on_cpu: bool = True) -> Sampler:
    """A sampler for about that many draws of Multinomial(n, p), with its tables built."""
    size, draws = len(p), trials if on_cpu else trials / ACCELERATOR_GAIN
    if n * SYMBOL < size * LOOKUP:
        return sparse.build(p, n)
    splits = tree.splits(p)
    entries = tables.layout(splits, n)[1]
    by_tables = size * LOOKUP + entries * TABLE_ENTRY / draws if entries <= alias.LENGTHS[-1] else np.inf
    if by_tables < min(n * SYMBOL, size * COMPUTED):
        return tables.build(splits, n)
    if n * SYMBOL < size * COMPUTED:
        return sparse.build(p, n)
    return inversion.Inversion(np.int32(n), splits.flip[:, None], splits.chance[:, None])
