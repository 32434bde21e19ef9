"""Random untidy grids: claims match a plain recomputation, outputs agree, and errors are rare."""

import math
import re

import numpy as np
import polars as pl
import pytest
from scipy import stats

from orchestrator.analysis.claims.baseline import against_baseline
from orchestrator.analysis.claims.best import best_settings
from orchestrator.analysis.claims.effects import axis_effects
from orchestrator.analysis.selecting.selection import select
from orchestrator.analysis.study import Study
from orchestrator.description import View
from orchestrator.report.export_file import write_export
from tests.synthetic import build_results, summary_table

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

VIEW = View("table", y="loss", rows="by", columns="k", better="lower", baseline={"by": '"a"'})
HUGE = 1e12


def untidy(number, spread):
    """Results, and each group's finite values by seed. `spread` is that of the true means."""
    random = np.random.default_rng(number)
    luck = random.normal(size=random.integers(3, 8))
    rows, values, settings = [], {}, range(random.integers(1, 3))
    for by in "abcd"[: random.integers(2, 5)]:
        level = 10 + spread * random.normal()
        for k in settings:
            seeds = level + luck + random.uniform(0.2, 0.6) * random.normal(size=len(luck))
            if random.random() < 0.12:
                seeds[:] = seeds[0]
            finished = len(seeds) - random.integers(3) * (random.random() < 0.4)
            own = values[f"{by}{k}"] = {}
            for seed, value in enumerate(seeds):
                fate = random.choice(["done", "failed", "nan", "huge"], p=[0.89, 0.04, 0.04, 0.03])
                value = {"nan": math.nan, "huge": HUGE * value}.get(fate, value)
                rows.append({"by": by, "k": k, "seed": seed, "group": f"{by}{k}"})
                if fate == "failed":
                    rows[-1]["state"] = "failed"
                elif seed < finished:
                    rows[-1]["metrics"] = {"loss": value}
                    own |= {} if fate == "nan" else {seed: value}
    return build_results(rows, views=(VIEW,)), values


def sound(seeds):
    return max(seeds.values(), default=0) < HUGE and not (len(seeds) > 1 == len({*seeds.values()}))


def differences(ours, theirs):
    return {seed: ours[seed] - theirs[seed] for seed in ours.keys() & theirs.keys()}


def p_value(ours, theirs):
    changes = list(differences(ours, theirs).values())
    if sound(ours) and sound(theirs) and len(changes) > 1:
        return stats.ttest_1samp(changes, 0).pvalue
    return None


def rejected(p_values):
    """Holm's procedure."""
    found, tested = set(), {name: p for name, p in p_values.items() if p is not None}
    for name in sorted(tested, key=tested.get):
        if tested[name] * (len(tested) - len(found)) >= 0.05:
            break
        found.add(name)
    return found


def assert_interval(found, numbers):
    expected = stats.ttest_1samp(list(numbers), 0).confidence_interval()
    assert found == pytest.approx(tuple(expected))


@pytest.mark.parametrize("batch", range(4))
def test_every_claim_agrees_with_a_plain_recomputation(batch):
    for number in range(15 * batch, 15 * batch + 15):
        results, values = untidy(number, spread=1.5)
        study = Study(select(results))
        for group, low, high in study.summary("loss").select("group", "low", "high").rows():
            if len({*values[group].values()}) > 1:
                assert_interval((low, high), values[group].values())
            else:
                assert low is high is None

        family = against_baseline(study, VIEW, "loss")
        pairs = family.pairs.select("index", "group", "baseline").rows()
        p = {ours: p_value(values[ours], values[theirs]) for _, ours, theirs in pairs}
        for index, ours, theirs in pairs:
            claim, changes = family.claims.at(index), differences(values[ours], values[theirs])
            assert (bool(claim.reason), claim.change.n) == (p[ours] is None, len(changes))
            assert claim.sign == (np.sign(sum(changes.values())) if ours in rejected(p) else 0)
            if not claim.reason:
                assert_interval((claim.change.low, claim.change.high), changes.values())

        first, *others = best_settings(study.selection).settings
        worst_p = {}
        for [ours] in (setting.groups for setting in others):
            tests = [
                (p_value(values[ours], v), differences(values[ours], v)) for v in values.values()
            ]
            own = [p if sum(d.values()) > 0 else 1 for p, d in tests if p is not None]
            worst_p[ours] = min(own, default=None)
        assert {each.groups[0] for each in others if each.beaten} == rejected(worst_p)
        assert max(values[first.groups[0]].values()) < HUGE or not any(map(sound, values.values()))

        for axis in axis_effects(study, VIEW, study.groups, "loss"):
            for effect in (
                e for e in axis.effects if axis.column == "param.by" and not e.claim.reason
            ):
                sides = [
                    (values[name], values[axis.baseline[1] + name[1]])
                    for name in values
                    if name[0] == effect.value[1]
                ]
                changes = [differences(*pair) for pair in sides if all(map(sound, pair))]
                changes, found = [each for each in changes if len(each) > 1], effect.claim.change
                means = [np.mean([*each.values()]) for each in changes]
                assert found.mean == pytest.approx(np.mean(means))
                if all(each.keys() == changes[0].keys() for each in changes):
                    by_seed = [np.mean([each[seed] for each in changes]) for seed in changes[0]]
                    assert_interval((found.low, found.high), by_seed)


@pytest.mark.parametrize("batch", range(2))
def test_no_two_outputs_disagree(batch, report, tmp_path):
    grids = (untidy(number, spread=1.5) for number in range(20 * batch, 20 * batch + 20))
    for results, values in (grid for grid in grids if "a1" not in grid[1]):
        written, selection = report(results), select(results)
        write_export(selection, tmp_path / "table.md", summary=True)
        write_export(selection, tmp_path / "effects.csv", effects=True)
        bold = set(re.findall(r"<tr><td>(\w)</td><td><b>", written.source))
        assert bold == set(re.findall(r"\| (\w) \| \*\*", (tmp_path / "table.md").read_text()))
        assert all(sound(values[name + "0"]) for name in bold)

        settings = best_settings(selection).settings
        assert bold == {s.groups[0][0] for s in settings if s.rival and not s.lost}
        [opening] = [line for line in written.lines if " has the best " in line]
        winner = opening.split()[2]
        if "significantly better" in opening:
            assert bold <= {winner}
        elif "no verdict" in opening or "one seed cannot" in opening:
            assert not bold
        else:
            assert "do not tell" in opening
        mean = summary_table(results).filter(by=winner)["mean"].item()
        quoted = re.search(r"(?:loss,|mean of) ([\d.]+)", opening)[1]
        assert float(quoted) == pytest.approx(mean, abs=0.51 * 10 ** -len(quoted.partition(".")[2]))

        effects = pl.read_csv(tmp_path / "effects.csv").filter(baseline="a")
        for name, verdict in effects.select("value", "verdict").rows():
            said = re.search(r"loss is (better|worse)", written.on(f"{name} against a"))
            assert (said and said[1]) == (verdict if verdict in ("better", "worse") else None)
            assert {"better": "a", "worse": name}.get(verdict) not in bold


@pytest.mark.slow
def test_false_verdicts_stay_within_their_rate():
    false, grids = np.zeros(4), 300
    for number in range(grids):
        study = Study(select(untidy(number, spread=0)[0]))
        axes = axis_effects(study, VIEW, study.groups, "loss")
        settings = best_settings(study.selection).settings
        false += [
            against_baseline(study, VIEW, "loss").claims.sign.any(),
            any(effect.claim.sign or effect.reversal for axis in axes for effect in axis.effects),
            len(settings) > 1 and all(setting.beaten for setting in settings[1:]),
            any(setting.beaten for setting in settings if setting.groups == ["a0"]),
        ]
    assert false.all() and false.max() <= 0.06 * grids, false
