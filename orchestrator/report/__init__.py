"""The report. `page.assembly.write_report` is its entry."""
