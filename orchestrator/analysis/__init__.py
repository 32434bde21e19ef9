"""Pure functions from results to statistics. Import the module that you need.

From `Results` to a `Study`:

    selecting         which step and draw stand for each seed
    groups, axes      what tells groups apart, and the order of an axis's values
    metrics           which metric comes first, and which way is better
    independence      which seeds share a prerequisite run
    summaries         a row for each seed, or group, of one metric
    study, viewed     all that under one rule, and as one view averages it
    included          the same, with the other grids that a view includes
    failures          which runs went wrong, and from which step
    adaptive          how many seeds each group has earned

`claims` compares a study's groups: with a baseline, for the best setting, by axis, and as curves.
`tables` has the frames that users load and export. `stats` has the functions of arrays beneath
both. Every verdict comes from `stats.comparisons.compare`, on a `stats.samples.Sample`:

    study = Study(select(results))
    both = study.sample("error", [ours, theirs])
    claim = compare_one(both[0].minus(both[1]))

Frames name a parameter's column as the table of cells does (`param.N`, holding JSON text), beside
`case` and `draw`. `frames` decodes them for programs, and `labels` for people.
"""
