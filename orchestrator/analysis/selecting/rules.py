"""Which selection rule a name, a flag or a grid means."""

from __future__ import annotations

import re

from orchestrator.description import Description
from orchestrator.errors import InputError
from orchestrator.grid.mistakes import did_you_mean
from orchestrator.trial import Rule

LAST = Rule()

_BY_METRIC = re.compile(r"""\{?\s*["']?(max|min)["']?\s*[:=]\s*["']?(.+?)["']?\s*\}?""")


def named_rules(grid: Description) -> dict[str, Rule]:
    return {"last": LAST, **grid.workload.rules}


def parse_rule(grid: Description, rule: str | Rule) -> Rule:
    """Reads a rule's name, `{max: METRIC}`, `max:METRIC` or `max=METRIC`, and the same for min."""
    if isinstance(rule, Rule):
        return rule
    rules = named_rules(grid)
    # As in the grid key `select`, a name's case does not count.
    for name in (rule, *rules):
        if name in rules and name.casefold() == rule.casefold():
            return rules[name]
    if match := _BY_METRIC.fullmatch(rule.strip()):
        return Rule(match[2], "max" if match[1] == "max" else "min")
    raise InputError(
        f'unknown selection rule "{rule}"{did_you_mean(rule, rules)} '
        f"The rules of {grid.name} are {', '.join(rules)}, max:METRIC and min:METRIC."
    )


def rule_meaning(rule: Rule) -> str:
    """What the rule does, to follow its name."""
    if rule.metric is None:
        return "reads each run at its last step"
    score = f"the {'highest' if rule.best == 'max' else 'lowest'} {rule.metric}"
    if rule.extra_runs:
        score += " on held-out sources, in extra runs that each leave one out"
    if rule.last_step:
        return f"reads each run at its last step, and picks the draw with {score}"
    return f"picks the step, and in a search the draw, with {score}"


def rule_name(grid: Description, rule: Rule) -> str:
    names = (name for name, known in named_rules(grid).items() if known == rule)
    return next(names, f"{rule.best}:{rule.metric}")
