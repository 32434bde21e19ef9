"""Small made-up results with known truths, for the report's tests."""

import json
from dataclasses import replace
from itertools import product

import numpy as np

from orchestrator.description import View
from orchestrator.trial import Metric, Rule
from tests.synthetic import build_results

METRICS = {
    "error": Metric("lower", reads_target=True),
    "accuracy": Metric("higher", reads_target=True),
    "tested": Metric(counts_pool=True),
    "target_val": Metric("higher", reads_target=True),
}
RULES = {"source_val": Rule("source_val"), "oracle_step": Rule("target_val")}
SIZES = (20, 40, 80, 160, 320, 640, 1280)


def crossed(measure, seeds=5, **axes):
    """A row for each combination and seed. `measure` takes the cell and a standard normal draw."""
    random = np.random.default_rng(0)
    axes["seed"] = range(seeds)
    cells = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    return [cell | {"metrics": measure(cell, random.normal())} for cell in cells]


def sample_size(**fields):
    """Error falls to 0.01 at target 15, and only from 0.80 to 0.76 at target 90."""
    laws = {0: (0.005, 0.3), 15: (0.01, 0.4), 45: (0.1, 0.45), 90: (0.76, 0.04)}

    def measure(cell, noise):
        floor, height = laws[cell["target"]]
        error = floor + (height + 0.02 * noise) * (cell["N"] / 20) ** -0.7 + 0.002 * noise
        return {"error": error, "accuracy": 1 - error, "tested": 359}

    rows = crossed(measure, N=SIZES, target=list(laws))
    rows = [row | {"note": "in-distribution" if row["target"] == 0 else None} for row in rows]
    fields = {"views": (View(x="N", y="error", color="target"),)} | fields
    return build_results(rows, metrics=METRICS, eval_only=("target",), **fields)


def algorithms(**fields):
    """Irm is worse than erm throughout. Coral is better only at a step that peeking finds."""

    def measure(cell, noise):
        level = 0.6 + 0.05 * len(cell["target"]) % 0.2 + 0.01 * cell["seed"] + 0.003 * noise
        level -= 0.08 * (cell["algorithm"] == "irm")
        steps = {100: level - 0.2, 200: level - 0.02, 300: level, 400: level - 0.01}
        if cell["algorithm"] == "coral":
            steps[200] = level + 0.06
        validation = {100: 0.5, 200: 0.8, 300: 0.9, 400: 0.85}
        return {"accuracy": steps, "target_val": steps, "source_val": validation}

    rows = crossed(
        measure,
        algorithm=["erm", "irm", "coral"],
        target=["cartoon", "photo", "sketch", "art_painting"],
    )
    known = {"metrics": METRICS, "rules": RULES, "default_rules": ("source_val",)}
    return build_results(rows, eval_only=("target",), **known, **fields)


def budget(**fields):
    """Twice the domains gain 0.03, and twice the images for each 0.01."""

    def measure(cell, noise):
        gain = 0.03 * np.log2(cell["E"]) + 0.01 * np.log2(cell["N"] / cell["E"])
        return {"accuracy": 0.5 + gain + 0.005 * noise}

    rows = crossed(measure, E=[2, 4, 8, 16], N=[256, 512, 1024, 2048])
    return build_results(rows, metrics=METRICS, **fields)


def language_models(**fields):
    """Lion gains 0.02, sgd loses 0.4, and lr 0.001 is best. At 0.01 sgd diverges, lion fails."""

    def measure(cell, noise):
        level = 2 + (cell["tokens"] / 1e6) ** -0.3 + 50 / cell["width"] + 0.02 * noise
        level += {"adamw": 0, "lion": -0.02, "sgd": 0.4}[cell["optimizer"]]
        level += 0.08 * (cell["lr"] != 0.001)
        diverges = (cell["optimizer"], cell["lr"]) == ("sgd", 0.01)
        steps = {step: level + 150 / step for step in (150, 300, 450, 600)}
        return {"loss": steps | dict.fromkeys((450, 600) * diverges, np.nan)}

    tokens = [1_000_000 * 4**power for power in range(4)]
    axes = {"width": [128, 512], "optimizer": ["adamw", "lion", "sgd"], "lr": [1e-4, 1e-3, 1e-2]}
    rows = crossed(measure, tokens=tokens, **axes)
    for row in rows:
        if (row["optimizer"], row["lr"]) == ("lion", 0.01) and row["seed"] < 2:
            del row["metrics"]
            row |= {"state": "failed", "cause": "RuntimeError: exploded"}
    return build_results(rows, **fields)


def benchmark(noise=0.004, **fields):
    """Each dataset has its own targets. Erm averages 0.855 and 0.65, and coral 0.02 more."""
    levels = {
        "pacs": {"art": 0.85, "photo": 0.97, "sketch": 0.745},
        "home": {"art": 0.6, "product": 0.7},
    }
    rows = []
    for dataset, targets in levels.items():

        def measure(cell, luck, targets=targets):
            gain = 0.02 * (cell["algorithm"] == "coral")
            return {"accuracy": targets[cell["target"]] + gain + noise * luck}

        for row in crossed(measure, 3, algorithm=["erm", "coral"], target=targets):
            sources = [name for name in targets if name != row["target"]]
            rows.append(row | {"dataset": dataset, "sources": sources})
    axes = ("algorithm", "target", "dataset")
    return build_results(rows, metrics=METRICS, eval_only=("target",), axes=axes, **fields)


def with_points(results):
    """The kept points are a square of side 2 around more of them."""
    cloud = np.random.default_rng(0).normal(size=(2, 150))
    kept = np.hstack([cloud[:, :40].clip(-0.9, 0.9), [[-1, -1, 1, 1], [-1, 1, -1, 1]]])
    x, y = np.hstack([cloud, kept]).tolist()
    table = {"features": {"x": x, "y": y, "group": ["all"] * 150 + ["kept"] * 44}}
    return replace(results, points=dict.fromkeys(results.cells["cell"], json.dumps(table)))
