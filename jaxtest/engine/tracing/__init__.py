"""What the engine learns from a statistic's trace: the list of operations that JAX records as the function runs.

`binding` is the door. It traces a statistic and returns it as a `Bound`, which the methods then run.
"""
