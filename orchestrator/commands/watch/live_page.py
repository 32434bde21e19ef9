"""A grid's page, drawn again where the store has changed, and only while somebody asks."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from markupsafe import Markup

from orchestrator.commands.watch.overview import OverviewBuilder
from orchestrator.planning.lookup.followed_grid import FollowedGrid
from orchestrator.planning.lookup.results_lookup import report_results
from orchestrator.report.page.assembly import Report, build_report, render_page
from orchestrator.report.page.live_part import render_live_part
from orchestrator.request import Request
from orchestrator.store.opening import open_store
from orchestrator.store.reading.arrivals import Arrivals
from orchestrator.store.runs.claims import live_run
from orchestrator.store.searches import is_search
from orchestrator.store.tables import LOGS, TABLES

FRESH_SECONDS = 1.0
"""Several tabs share one look at the store within this time."""


class LivePage:
    def __init__(self, request: Request, select: str | None) -> None:
        self._files = files = open_store(request.store)
        self._select = select
        self._followed = FollowedGrid(files, request)
        self.name = self._followed.grid.name
        self._follow_tables()
        self._overviews = OverviewBuilder(files, self._followed)
        self._report = (0, self._build())
        self._live = (0, "")
        """Each with its version."""
        self._drawn_from: tuple[Any, ...] = ()
        self._outdated = self._building = False
        self._build_at = self._look_at = 0.0
        self._problems: list[str] = []
        self._lock = threading.Lock()

    def page(self) -> str:
        self._look()
        (number, report), (live_number, live) = self._report, self._live
        versions = {"report": number, "live": live_number}
        return render_page(report, "live.html", live=Markup(live), versions=versions)

    def changes(self, known: Mapping[str, str]) -> dict[str, Any]:
        """The page or its live part, unless the versions that a reader has are current."""
        self._look()
        (number, report), (live_number, live) = self._report, self._live
        versions = {"report": number, "live": live_number}
        if known.get("report") != str(number):
            page = render_page(report, "live.html", False, live=Markup(live), versions=versions)
            return {"versions": versions, "page": page}
        return {"versions": versions} | (
            {"live": live} if known.get("live") != str(live_number) else {}
        )

    def _look(self) -> None:
        with self._lock:
            if time.monotonic() < self._look_at:
                return
            # Asked first, so that a run which has ended has left all of its results.
            run = live_run(self._files, self.name)
            is_edited = self._followed.update()
            if is_edited:
                self._follow_tables()
            if sum(table.rows().height for table in self._tables) or is_edited:
                self._outdated = True
                self._overviews.read_states()
            may_build = not (self._building or self._followed.is_gone)
            if self._outdated and may_build and time.monotonic() >= self._build_at:
                self._outdated, self._building = False, True
                threading.Thread(target=self._rebuild, daemon=True).start()
            overview, values = self._overviews.build(run, self._problems), self._overviews.values
            number, report = self._report
            sources = (number, overview, self._overviews.version)
            if self._drawn_from != sources:
                html = render_live_part(report.study, values, overview)
                self._live, self._drawn_from = (self._live[0] + 1, html), sources
            self._look_at = time.monotonic() + FRESH_SECONDS

    def _follow_tables(self) -> None:
        cells = self._followed.cells
        tables = (table for table in TABLES if table is not LOGS)
        self._tables = [Arrivals(self._files, table, cells[table.key]) for table in tables]

    def _build(self) -> Report:
        results = report_results(self._files, self._followed.grid, self._followed.cells)
        report = build_report(results, self._select)
        # The progress bar says this, and is more up to date.
        notices = [each for each in report.health.notices if not each.startswith("Unfinished:")]
        command = "" if is_search(self._files) else report.health.command
        return replace(report, health=replace(report.health, notices=notices, command=command))

    def _rebuild(self) -> None:
        """On its own thread, so that a large report does not hold up the running trials' curves."""
        started = time.monotonic()
        try:
            self._report, self._problems = (self._report[0] + 1, self._build()), []
        except Exception as error:
            # Whatever it was, the reader must not take the old report for a current one.
            self._outdated, self._problems = True, [f"The report below is out of date: {error}"]
        finally:
            # Half of a core at most, for this may be a login node.
            self._build_at, self._building = 2 * time.monotonic() - started, False
