import pytest

pytestmark = pytest.mark.slow


def test_examples_reach_the_intervals_from_functions_and_scripts_and_through_a_merge(cluster_lab):
    lab = cluster_lab
    lab.write(
        "score.py",
        """
        import json, os, random, sys

        def correct(seed):
            images, luck = random.Random(0), random.Random(seed + 1)
            return [images.random() + luck.gauss(0, 0.05) < 0.7 for _ in range(100)]

        def run(trial, seed: int = 0):
            from orchestrator import Examples
            trial.log(step=1, accuracy=Examples(correct(seed)), val=1)
            trial.log(step=2, accuracy=Examples([1] * 100), val=0)

        if __name__ == "__main__":
            with open(os.environ["ORCH_METRICS"], "a") as file:
                print(json.dumps({"accuracy": {"examples": correct(int(sys.argv[1]))}}), file=file)
        """,
    )
    lab.write("function.yaml", "workload: score.py:run\nseeds: 5\nselect: {max: val}")
    lab.write("script.yaml", "command: python score.py {seed}\nseeds: 5")

    def interval(*words, metric="accuracy"):
        summary = lab.export(*words, "--summary").filter(metric=metric)
        return summary.select("mean", "low", "high").row(0)

    for grid in ("function.yaml", "script.yaml"):
        lab.orch("submit", grid)
    mean, low, high = interval("function")
    assert interval("script") == (mean, low, high) and high - mean > 0.06
    assert interval("script.yaml", "--set", "report={uncertainty: seeds}")[2] - mean < 0.04
    derived = ("function.yaml", "--set", "derived={error: val - accuracy, nats: -ln(1 - error)}")
    assert interval(*derived, metric="error") == pytest.approx((1 - mean, 1 - high, 1 - low))
    nats, _, most = interval(*derived, metric="nats")
    assert most - nats == pytest.approx((high - mean) / mean, rel=0.02)
    assert "more test examples would" in lab.orch("report", "script", "-o", "r.html").stdout
    lab.orch("merge", "results", "--store", "other", "--yes")
    assert interval("script", "--store", "other") == (mean, low, high)


def test_seeds_go_only_to_what_is_undecided_and_a_second_submit_adds_none(cluster_lab):
    lab = cluster_lab
    lab.write(
        "noise.py",
        """
        import random

        def run(method: str, seed: int = 0):
            if method == "broken":
                raise ValueError("never works")
            gain = {"base": 0, "same": 0, "far": 100}[method]
            return {"score": gain + random.Random(f"{method}{seed}").gauss(0, 1)}
        """,
    )
    lab.write(
        "grid.yaml",
        """
        workload: noise.py:run
        axes: {method: [base, same, far, broken]}
        seeds: {min: 3, max: 12, until: decided}
        report: {x: method, baseline: {method: base}}
        """,
    )
    assert "from 12 to 48 trials" in lab.orch("plan", "grid.yaml").stdout
    assert "--shard cannot" in lab.orch("plan", "grid.yaml", "--shard", "1/2", code=2).stderr
    assert "`better` or" in lab.orch("plan", "grid.yaml", "--set", "report={}", code=2).stderr
    lab.orch("submit", "grid.yaml", "--workers", 2, code=1)
    counts = dict(lab.export("--summary").select("method", "n").rows())
    assert counts == {"base": 12, "same": 12, "far": 3, "broken": 0}
    assert lab.plan("grid.yaml")["to_run"] == 3
    assert lab.plan("grid.yaml", "--where", "method=same")["cells"] == 12
    assert "higher with method = far" in lab.orch("report", "grid", "-o", "r.html").stdout
