"""The one model of a log, whatever wrote it. Standard library only, like `orchestrator.trial`.

A log is a sequence of `rows`. `steps` gives each row a step, so that no value replaces another.
`attempts` says which rows a resume or a retry withdraws. `log` keeps both up to date while a trial
runs.
"""
