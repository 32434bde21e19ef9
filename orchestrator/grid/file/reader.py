"""Reads a grid file, with its `--set` flags applied. It never imports the workload."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from orchestrator.description import FROM_PYTHON, AdaptiveSeeds, View
from orchestrator.errors import InputError
from orchestrator.grid.file import document, wandb_sweeps
from orchestrator.grid.file.declaration import ADAPTIVE, FIRST_LOOK, FIRST_STAGE, GRID
from orchestrator.grid.file.keys.cases import MOST_CELLS, check_size, read_cases
from orchestrator.grid.file.keys.derived import read_derived
from orchestrator.grid.file.keys.needs import read_needs
from orchestrator.grid.file.section import Section
from orchestrator.grid.file.spec import Execution, Grid
from orchestrator.grid.mistakes import Mistakes, Place, did_you_mean, shown
from orchestrator.grid.values.node import Node
from orchestrator.keys import keys_of


def read_grid(
    path: Path,
    sets: Sequence[str] = (),
    wheres: Sequence[str] = (),
    text: str | None = None,
) -> Grid:
    """Reads the file, or `text` in its place.

    Bad syntax and a passed limit raise `InputError` at once. Other mistakes travel in the grid, and
    `expand` raises them together with those that only the workload shows.
    """
    text = read_text(path) if text is None else text
    mistakes = Mistakes()
    is_file = not text.startswith(FROM_PYTHON)
    source = path.name if is_file else f"the grid {shown(path.stem)}"
    root = document.parse(text, source, mistakes, lines=is_file)
    if not isinstance(root.value, dict):
        raise InputError(
            f"{path.name}: this is not a grid; a grid has keys such as `workload: train.py:train`"
        )
    if wandb_sweeps.is_sweep(root.value):
        raise InputError(f"{source}: {wandb_sweeps.sweep_message(root)}")
    root, flags = apply_sets(root, sets, mistakes)
    top = Section(root, "", GRID, mistakes)
    workload, template = top["workload"], top["command"]
    if "workload" in top.nodes and "command" in top.nodes:
        mistakes.add(top.nodes["command"].place, "give either workload or command, not both")
    elif "workload" not in top.nodes and "command" not in top.nodes:
        mistakes.add(root.place, "the grid needs `workload: file.py:function`, or `command`")
    elif "workload" in top.nodes and "metrics" in top.nodes:
        message = "metrics is for a command. A function returns its metrics, or calls trial.log"
        mistakes.add(top.nodes["metrics"].place, message)
    adaptive = _adaptive(top)
    seeds = range(adaptive.min) if adaptive else top["seeds"]
    cases = read_cases(top, flags, root.place)
    check_size(cases, seeds.stop if isinstance(seeds, range) else len(seeds), source)
    select, select_over = top["select"]
    grid = Grid(
        name=path.stem,
        path=path.parent.resolve() / path.name,
        text=text,
        sets=tuple(sets),
        wheres=tuple(wheres),
        workload=workload,
        command=template,
        places={key: node.place for key, node in top.nodes.items()},
        summary=top["description"].strip(),
        cases=cases,
        needs=read_needs(top.nodes.get("needs"), mistakes),
        exclude=tuple(top.items("exclude")),
        seeds=seeds,
        adaptive=adaptive,
        leave_one_out=top["leave_one_out"],
        execution=top.record(Execution),
        select=select,
        select_over=select_over,
        labels=top["labels"],
        derived=read_derived(top.nodes.get("derived"), mistakes),
        views=tuple(
            Section(view, "report", keys_of(View), mistakes).nodes for view in top.items("report")
        ),
        mistakes=tuple(mistakes.found),
    )
    if not grid.start_folder.is_dir() and grid.path.parent.is_dir():
        raise InputError(
            f"{grid.places['workdir']}: workdir: there is no folder {grid.start_folder}. Give "
            "`trial`, or a path from the grid's folder."
        )
    if (workload is None) == (template is None):
        raise mistakes.error()
    return grid


def read_text(path: Path) -> str:
    if path.suffix == ".py":
        raise InputError(
            f"{path.name} is code, not a grid. Write a .yaml file beside it that says "
            f"`workload: {path.name}:FUNCTION` or `command: python {path.name} {{args}}`; "
            "`orch new study` writes an example"
        )
    try:
        with path.open("rb") as file:
            content = file.read(document.MOST_BYTES + 1)
        if len(content) > document.MOST_BYTES:
            raise document.too_large(path.name)
        return content.decode("utf-8-sig")
    except FileNotFoundError:
        grids = sorted(each.name for each in path.parent.glob("*.y*ml"))
        raise InputError(
            f"there is no grid file {path.absolute()}{did_you_mean(path.name, grids)}"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read the grid {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        place = Place(path.name, error.object.count(b"\n", 0, error.start) + 1)
        raise InputError(f"{place}: this is not UTF-8 text; save the file as UTF-8") from None


def apply_sets(root: Node, sets: Sequence[str], mistakes: Mistakes) -> tuple[Node, dict[str, Node]]:
    """Replaces top-level keys, and returns the flags that name parameters."""
    parameters = {}
    for text in sets:
        key, node = document.parse_flag("--set", text, mistakes)
        if key.startswith("grid.") and key.split(".")[1] in GRID:
            key = key.removeprefix("grid.")
        head, *path = key.split(".")
        if head in ("params", "axes") and path:
            parameters[".".join(path)] = node
        elif head not in GRID:
            parameters[key] = node
        else:
            path = [".".join(path)] if head == "search" and path else path
            root = _replaced(root, [head, *path], node)
            if key in ("search", "search.draws") and "cases" in root.value:
                # What cases say of the search would otherwise undo the flag.
                root = _replaced(root, ["cases", head, *path], Node(None, node.place))
    return root, parameters


def _replaced(into: Node, path: list[str], node: Node) -> Node:
    """A copy with `node` at the path, in each item of a list. Null removes the key."""
    if isinstance(into.value, list):
        return Node([_replaced(item, path, node) for item in into.value], into.place)
    entries = dict(into.value) if isinstance(into.value, dict) else {}
    key, *rest = path
    if rest:
        entries[key] = _replaced(entries.get(key, Node({}, node.place)), rest, node)
    elif node.value is None:
        entries.pop(key, None)
    else:
        entries[key] = node
    return Node(entries, into.place)


def _adaptive(top: Section) -> AdaptiveSeeds | None:
    node = top.nodes.get("seeds")
    if node is None or not isinstance(node.value, dict):
        return None
    section = Section(node, "seeds", ADAPTIVE, top.mistakes)
    until, by_width = "until" in section.nodes, ("half_width", "metric")
    needed = ("max",) if until else ("max", *by_width)
    if missing := [name for name in needed if name not in section.nodes]:
        other = "" if missing == ["max"] else ' (or max and "until: decided")'
        top.mistakes.add(node.place, f"seeds: this form also needs {', '.join(missing)}{other}")
    if until and (extra := [name for name in by_width if name in section.nodes]):
        reason = "it decides the question of the report's first view, in that view's y"
        top.mistakes.add(node.place, f'seeds: "until" takes no {" or ".join(extra)}; {reason}')
    most = section["max"] or MOST_CELLS
    least = section["min"] or min(FIRST_LOOK if until else FIRST_STAGE, most)
    if not least <= most <= MOST_CELLS:
        top.mistakes.add(node.place, f"seeds: max must be from min ({least}) to {MOST_CELLS:,}")
    return AdaptiveSeeds(least, most, section["half_width"], section["metric"], section["until"])
