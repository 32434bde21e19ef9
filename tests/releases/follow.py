"""Follows a release's examples, and writes what they gave to each folder's `seen.json`.

    python follow.py 0.1 readme tutorial+store

Each argument gets a folder, in which the sections that it names are followed in order. Any release
can run this script, and its `recorded.json` is what it wrote. All commands run in this one
process, and each submit on one worker, since every further process takes a second to start.
"""

import contextlib
import csv
import io
import json
import re
import shlex
import sys
from pathlib import Path

VARYING = {
    *("bytes", "unused_bytes", "seconds", "submitted", "finished", "path", "dir", "model"),
    *("host", "packages", "commit", "peak_memory", "code", "measured", "command", "redo"),
}
"""Keys and columns whose values differ from run to run. Only their presence is recorded."""

LAST_LOOK = """
orch export --ids -o cells.csv
orch export --summary -o groups.csv
orch status --json
orch ls --json
"""


def blocks(release, section):
    """The language and text of each code block under a heading."""
    folder = Path(__file__).parent / release
    text = "".join(page.read_text() for page in sorted(folder.glob("*.md")))
    body = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return re.findall(r"```(\w+)\n(.*?)```", body, re.S)


def file_name(block):
    named = re.match(r"# (\S+\.\w+)\n", block)
    return named[1] if named else None


def save(language, block):
    file = Path(file_name(block))
    file.parent.mkdir(exist_ok=True)
    file.write_text(block.partition("\n")[2] if language == "text" else block)


def commands(script):
    lines = re.findall(r"^orch (.*)", script.replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def orch(words):
    from orchestrator.cli import main

    sys.argv = ["orch", *words]
    if words[0] in ("submit", "tune"):
        sys.argv += ["--workers", "1"]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            main()
        except SystemExit as end:
            assert not end.code, f"orch {shlex.join(words)} gave the exit code {end.code}"
    print("$ orch", shlex.join(words), file=sys.stderr)
    return printed.getvalue()


def steady(mapping):
    return {key: "present" if key in VARYING else value for key, value in mapping.items()}


def number_or_text(field):
    if not re.fullmatch(r"-?\d+(\.\d+)?(e-\d+)?", field):
        return field
    return json.loads(f"{float(field):.8g}")


def outcome(words):
    """Runs a command, and returns what a user's program could read from it."""
    printed = orch(words)
    if "--json" in words:
        return json.loads(printed, object_hook=steady)
    if words[0] == "try":
        return printed.split()
    if "-o" not in words:
        return None
    output = Path(words[words.index("-o") + 1])
    if output.suffix == ".csv":
        columns = zip(*csv.reader(output.read_text().splitlines()), strict=True)
        return steady({name: list(map(number_or_text, fields)) for name, *fields in columns})
    if output.suffix in (".tex", ".md"):
        return [row for row in output.read_text().splitlines() if re.search("[&|]", row)]
    return output.stat().st_size > 0


def follow(release, sections):
    seen, variables = {}, {"__name__": "__main__"}

    def run(script):
        seen.update((shlex.join(words), outcome(words)) for words in commands(script))

    for section in sections:
        for language, block in blocks(release, section):
            if file_name(block):
                save(language, block)
            elif language == "python":
                exec(block, variables)
            elif language == "sh":
                run(block)
    if Path("results/records").exists():
        run(LAST_LOOK)
        first = next(csv.DictReader(Path("cells.csv").read_text().splitlines()))
        run(f"orch show --json --trial {first['trial']}")
    return seen


if __name__ == "__main__":
    release, *folders = sys.argv[1:]
    for folder in folders:
        Path(folder).mkdir()
        with contextlib.chdir(folder):
            Path("seen.json").write_text(json.dumps(follow(release, folder.split("+"))))
