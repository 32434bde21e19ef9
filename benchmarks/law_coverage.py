"""Measures how often the intervals of `kind: law` hold the truth, on seeded draws.

python benchmarks/law_coverage.py [REPEATS]
"""

from __future__ import annotations

import sys
from itertools import product

import numpy as np

from orchestrator.analysis.stats.laws import Law, fit_law
from orchestrator.analysis.stats.samples import Sample

EXPONENTS = np.array([0.34, 0.28])
FACTORS = np.array([400.0, 410.0])
FLOOR = 1.7
NOISE = 0.005
"""The deviation of a run's log loss."""
BUDGET = 1e19
"""Of parameters times tokens, about 25 times the largest run's."""
AMOUNTS = np.array(list(product(1e6 * 4.0 ** np.arange(4), 1e8 * 4.0 ** np.arange(4))))
TARGET = 0.9


def coverage(seeds: int, repeats: int) -> list[float]:
    """Of the two exponents, and of the best number of parameters for `BUDGET`."""
    random = np.random.default_rng(seeds)
    loss = FLOOR + (FACTORS * AMOUNTS**-EXPONENTS).sum(axis=-1)
    pulls = FACTORS * EXPONENTS
    best = (pulls[0] / pulls[1] * BUDGET ** EXPONENTS[1]) ** (1 / EXPONENTS.sum())
    held = np.zeros(3)
    for _ in range(repeats):
        runs = loss[:, None] * np.exp(NOISE * random.normal(size=(len(loss), seeds)))
        law = fit_law(AMOUNTS, Sample.of(runs), ["parameters", "tokens"])
        if isinstance(law, Law):
            found = [law.exponent(0), law.exponent(1), law.best_split(np.ones(2), BUDGET)[0][0]]
            pairs = zip(found, [*EXPONENTS, best], strict=True)
            held += [each.low <= truth <= each.high for each, truth in pairs]
    return list(held / repeats)


def main(repeats: int = 200) -> int:
    """Prints a Markdown table, and returns 1 if an exponent's coverage misses the target."""
    print("| Seeds | α of parameters | α of tokens | Best split |\n|--:|--:|--:|--:|")
    missed = False
    for seeds in (1, 3, 5):
        rates = coverage(seeds, repeats)
        print(f"| {seeds} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)
        missed |= min(rates[:2]) < TARGET
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
