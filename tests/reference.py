"""The parts of the manual that follow from the declared keys.

`python -m tests.reference` rewrites them: the JSON Schema, and the table under each line such as
`<!-- keys of View -->`.
"""

import json
import re
from dataclasses import is_dataclass
from pathlib import Path

from orchestrator.description import View
from orchestrator.grid.file.declaration import GRID, grid_schema
from orchestrator.keys import keys_of

DOCS = Path(__file__).parents[1] / "docs"
TABLES = {"Grid": GRID, "View": keys_of(View)}
TABLE = re.compile(r"(<!-- keys of (\w+) -->\n)(?:\|.*\n)*")


def rows(keys, prefix=""):
    for name, key in keys.items():
        if is_dataclass(key.form):
            yield from rows(keys_of(key.form), f"{prefix}{name}.")
            continue
        default = key.shown
        if default is None and key.default not in (None, "", (), {}):
            default = f"`{json.dumps(key.default).strip(chr(34))}`"
        about = key.about.replace("|", "\\|")
        yield f"| `{prefix}{name}` | {about} | {default or ''} |\n"


def with_tables(page):
    head = "| Key | Meaning | Default |\n|---|---|---|\n"
    return TABLE.sub(lambda match: match[1] + head + "".join(rows(TABLES[match[2]])), page)


if __name__ == "__main__":
    (DOCS / "grid.schema.json").write_text(json.dumps(grid_schema(), indent=2) + "\n")
    for file in DOCS.rglob("*.md"):
        file.write_text(with_tables(file.read_text()))
