"""Reads and runs the manual's examples. A page is named like `docs/store.md`, or with `#a-heading`.

A block that starts with `# NAME.py` or `# NAME.yaml` is a file to save. Any other Python block is a
program, and a line of a shell block that starts with `orch` is a command.
"""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]

_BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.S)
_FILE = re.compile(r"# (\S+\.(?:py|yaml))\n")


def sections(page):
    """The text under each heading, by its anchor."""
    found, anchor = {"": ""}, ""
    for part in re.findall(r"```.*?```|[^\n]*\n", (ROOT / page).read_text(), re.S):
        if heading := re.match(r"#+ (.*)", part):
            anchor = re.sub(r"[^\w -]", "", heading[1]).lower().replace(" ", "-")
        found[anchor] = found.get(anchor, "") + part
    return found


def text(page):
    path, _, anchor = page.partition("#")
    return sections(path)[anchor] if anchor else (ROOT / path).read_text()


def blocks(page, language):
    return [block for kind, block in _BLOCK.findall(text(page)) if kind == language]


def files(page):
    found = _BLOCK.findall(text(page))
    return {named[1]: block for _, block in found if (named := _FILE.match(block))}


def commands(script):
    """The arguments of each `orch` line, up to any pipe or redirection."""
    lines = re.findall(r"^\s*orch (.*?)(?: [|>&].*)?$", script.replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def follow(lab, page):
    """Does what the page says, in order, and returns all that was printed on standard output."""
    output = ""
    for language, block in _BLOCK.findall(text(page)):
        if named := _FILE.match(block):
            lab.write(named[1], block)
        elif language == "python":
            output += lab.python(block).stdout
        elif language == "sh":
            output += "".join(lab.orch(*words).stdout for words in commands(block))
    return output
