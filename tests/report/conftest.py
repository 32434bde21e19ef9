import html
import json
import re
from dataclasses import dataclass

import pytest

from orchestrator.report.page.assembly import write_report


@dataclass(frozen=True)
class Written:
    lines: list[str]
    source: str
    """The page without its styles and code."""

    @property
    def said(self):
        return "\n".join(self.lines)

    @property
    def findings(self):
        """The opening and the folded findings of the first rule, as plain sentences."""
        listed = self.source.split("<div data-rule=")[1].split("</section>")[0]
        items = re.findall(r"<li[^>]*>(.*?)(?:<a |</li>)", listed, re.DOTALL)
        return [" ".join(html.unescape(re.sub(r"<[^>]*>", "", item)).split()) for item in items]

    def on(self, subject):
        """The fullest finding that starts so."""
        return [line for line in self.findings if line.startswith(subject)][-1]

    @property
    def text(self):
        return " ".join(
            html.unescape(re.sub(r"<script.*?</script>|<[^>]*>", " ", self.source)).split()
        )

    def plots(self, view=1):
        section = self.source.split(f'id="view-{view}"')[1].split("</section>")[0]
        return [json.loads(text) for text in re.findall(r'json">(.*?)</script>', section)]

    def curves(self, view=1):
        return {t["name"]: t for t in self.plots(view)[0]["data"] if "name" in t}


@pytest.fixture
def report(tmp_path, monkeypatch):
    # Only a browser runs these 4.7 MB, and the tests that have one keep them.
    monkeypatch.setattr("orchestrator.report.page.assembly.get_plotlyjs", str)

    def write(results, rule=None):
        lines = write_report(results, tmp_path / "report.html", rule)
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        return Written(lines, page[page.index("<body>") : page.index("</main>")])

    return write
