from orchestrator.analysis.groups import baselines, dividing, group_frame, varying_columns
from orchestrator.analysis.selecting.selection import select
from tests.synthetic import build_results

ALGORITHMS = [{"algorithm": "erm"}, *({"algorithm": "irm", "irm_lambda": v} for v in (1, 100))]


def groups_of(rows, rule=None, **fields):
    results = build_results([{"metrics": {"val": 1}} | row for row in rows], **fields)
    return group_frame(select(results, rule))


def test_what_follows_from_another_parameter_divides_nothing():
    rows = [
        {"sources": sorted({0, 1, 2} - {target}), "target": target} | algorithm
        for target in range(3)
        for algorithm in ALGORITHMS[:2]
    ]
    groups = groups_of(rows, axes=("target", "algorithm"))
    assert dividing(groups) == ["param.target", "param.algorithm"]
    assert dividing(groups, ["param.algorithm"]) == ["param.target"]


def test_a_case_stands_for_what_it_fixes():
    rows = [{"case": case, "lr": lr, "N": n} for case, lr in (("a", 1), ("b", 2)) for n in (1, 2)]
    assert dividing(groups_of(rows)) == ["case", "param.N"]


def test_an_algorithms_own_axis_divides_after_the_algorithm():
    groups = groups_of(ALGORITHMS, axes=("irm_lambda", "algorithm"))
    assert dividing(groups) == ["param.algorithm", "param.irm_lambda"]


def test_draws_divide_only_until_a_rule_picks_one():
    rows = [{"seed": s, "draw": d, "lr": d * (s + 1)} for s in (0, 1) for d in (0, 1)]
    assert varying_columns(groups_of(rows, searched=("lr",))) == ["draw"]
    assert varying_columns(groups_of(rows, "max:val", searched=("lr",))) == []


def test_a_parameter_that_one_case_searches_still_divides_another():
    rows = [{"model": "a", "draw": d, "lr": d} for d in (0, 1)]
    rows += [{"model": "b", "lr": lr, "group": f"b{lr}"} for lr in (1, 2)]
    assert dividing(groups_of(rows, "max:val", searched=("lr",))) == ["param.model", "param.lr"]


def test_a_baseline_matches_on_all_that_it_does_not_ignore():
    rows = [a | {"N": n, "group": f"{n}{i}"} for n in (1, 2) for i, a in enumerate(ALGORITHMS)]
    pairs = baselines(groups_of(rows), "param.algorithm", '"erm"')
    assert pairs.rows() == [("11", "10"), ("12", "10"), ("21", "20"), ("22", "20")]
