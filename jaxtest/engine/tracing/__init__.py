"""What the engine learns from a statistic's trace: the list of operations that JAX records as the function runs.

`binding` is the door. It traces a statistic and returns it as a `Bound`, which the methods then run.
`traces` and `programs` take a trace apart. The rest each do one thing with it:

- `widths` and `integers` keep its arithmetic in 64 bits.
- `lanes` runs it on many trials, and `tabulation` swaps its costly `terms` for lookups.
- `rounding` bounds its rounding error, and `ordering` drops last steps that keep the order of values.
- `fingerprints` knows it again in another process.
"""
