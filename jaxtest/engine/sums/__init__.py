"""The route that `Exact` and `RareEvent` take for a statistic that is a sum of one term for each symbol.

Multinomial counts are independent Poisson counts given their totals, and a permuted table is independent binomials
given its total. So a tail can be found without looking at whole types:

1. `terms` lists, for each symbol, the counts that it may plausibly have, with their chances and the term's value.
2. `tilts` reweights those, so that the sum's mean is at a threshold and the totals' means are at the samples' sizes.
3. The alphabet is cut in two, and halves are paired whose totals add up to the sizes.

For `Exact`, `brackets` pairs a `listing` of all likely halves, which is shorter on `lattices`. `summed` makes a curve
of those, with `moments`.
For `RareEvent`, `pairs` draws halves at random, and `sampled` makes a curve of their estimates along a `ladder` of
tilts. Both end in a `distribution`. `tracing/sums` finds the sum in a statistic's trace.
"""
