"""The HTML report. `page.write_report` is its entry."""
