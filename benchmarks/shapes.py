"""Sparse, huge and lopsided problems, and some drawn at random on each run."""

from benchmarks.comparison import LAWS, RANDOM, Row, compare, with_mean

SHAPES = [
    ("hoeffding", 2, 10, "random"),
    ("hoeffding", 2, 10**9, "flat"),
    ("gutman", 2, 10**9, "random"),
    ("hoeffding", 10, 10**6, "random"),
    ("gutman", 10, 10**9, "Zipf"),
    ("hoeffding", 20, 200, "degenerate"),
    ("hoeffding", 300, 30, "degenerate"),
    ("gutman", 1000, 10**4, "degenerate"),
    ("hoeffding", 1000, 200, "random"),
    ("gutman", 1000, 3000, "flat"),
    ("hoeffding", 1000, 10**5, "random"),
    ("gutman", 10**4, 10**5, "Zipf"),
    ("hoeffding", 10**5, 100, "Zipf"),
    ("hoeffding", 10**5, 10**5, "flat"),
    ("gutman", 10**5, 5 * 10**5, "flat"),
    ("hoeffding", 10**5, 10**9, "Zipf"),
]


def run(quick: bool) -> list[Row]:
    drawn = [
        (
            str(RANDOM.choice(["hoeffding", "gutman"])),
            round(10 ** RANDOM.uniform(0.3, 5)),
            round(10 ** RANDOM.uniform(1, 9)),
            str(RANDOM.choice(list(LAWS))),
        )
        for _ in range(1 if quick else 6)
    ]
    return with_mean(
        [compare(name, size, n, quick, laws) for name, size, n, laws in SHAPES[:: 6 if quick else 1] + drawn]
    )
