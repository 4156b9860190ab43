"""A model of each GPU job's speed on an H100, which needs no card. Its figures are not measurements.

`recording` runs a job on the CPU and notes what a unit of work asks of the device. `branches` counts how each loop and
conditional went. `card` compiles each call for an H100, `hlo` parses the result, `traffic` finds the bytes that an
instruction moves, `steps` what the card would do, and `costs` how long that takes. `__main__` holds the rates to the
budgets in `benchmarks/gpu_jobs.py`, where a new job is added.
"""
