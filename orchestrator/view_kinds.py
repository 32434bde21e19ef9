"""Which keys each kind of view reads, so that a plan can name the others before anything runs."""

from __future__ import annotations

from orchestrator.description import View

COMMON_KEYS = {"kind", "title", "y", "where", "facet", "better", "baseline", "beside", "labels"}
MEANS_KEYS = {"average_over", "percent", "uncertainty", "include", "tolerance"}
"""The views of the best settings and of the effects take these over from the first view."""

_CROSSED = MEANS_KEYS | {"x", "color"}
KEYS_BY_KIND = {
    "curve": _CROSSED | {"goal", "log_x", "log_y", "published"},
    "table": _CROSSED | {"more_y", "average", "digits", "spread", "published"},
    "heatmap": _CROSSED | {"published"},
    "surface": _CROSSED | {"published"},
    "forest": _CROSSED,
    "best": MEANS_KEYS | {"x", "average"},
    "effects": MEANS_KEYS,
    "training": {"x", "color", "log_x", "log_y", "include", "uncertainty"},
    "points": set(),
    "pareto": _CROSSED | {"log_x", "log_y"},
    "law": MEANS_KEYS | {"over", "predict", "color", "log_y"},
    # The report chooses these itself.
    "scatter": _CROSSED | {"log_x", "log_y"},
    "text": {"x", "color"},
    "beside": MEANS_KEYS | {"color"},
    "unfinished": {"color", "log_y"},
}
"""Beyond `COMMON_KEYS`. `x` and `color` stand for both of their names."""

_SAME_KEY = {"columns": "x", "rows": "color", "better_by_metric": "better"}


def unread_keys(kind: str, view: View) -> list[str]:
    """The fields that the view sets and that kind does not read."""
    read, defaults = COMMON_KEYS | KEYS_BY_KIND[kind], vars(View())
    given = (name for name, value in vars(view).items() if value != defaults[name])
    return [name for name in given if _SAME_KEY.get(name, name) not in read]
