"""A test and a classifier at the usual sizes."""

from benchmarks.comparison import Row, compare, with_mean


def run(quick: bool) -> list[Row]:
    shapes = [(5, 50), (100, 200)] if quick else [(size, n) for size in (5, 20, 100) for n in (20, 200, 2000)]
    return with_mean(
        [compare(name, *shape, quick, plain_jax=True) for name in ("hoeffding", "gutman") for shape in shapes]
    )
