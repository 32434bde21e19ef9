"""Pure functions from results to statistics. Import the module that you need.

From `Results` to frames:

    rules        which selection rule a name or flag means
    selection    select(results, rule) -> Selection; usable_rules(results)
    groups       group_frame(selection); dividing(groups, ...); baselines(groups, ...)
    summaries    metric_names; samples, summarize: a row for each seed, or group, of one metric;
                 seed_matrix(samples, groups): the bridge to the functions of arrays
    metrics      ranked_metrics(selection): the default one first; direction(selection, metric)
    adaptive     seed_totals(results)

In `settings`:

    averaging    groups that are averaged into one, such as a dataset's targets
    best         best_settings(selection) -> Best
    effects      axis_effects(groups, samples, ...): what each axis does, over the others

In `tables`:

    frames       cell_frame, summary_frame: what users load and export

In `stats`, functions of arrays:

    intervals    interval(values) -> Intervals; estimate(values) -> Estimate; average; Stein's rule
    comparisons  compare(values, baseline) with Holm's correction; among_best; doubling
    contrasts    the tests behind `effects`
    standings    a table's average, and which of its entries are bold
    trends       trend(x, values) -> Trend
    scaling      fit_scaling(x, values) -> ScalingFit | Declined; band; data_to_reach

For example, the trend of one curve:

    selection = select(results)
    curve = group_frame(selection).filter(...).sort(...)
    trend(x, seed_matrix(samples(selection, "error"), curve["group"]))

Frames name a parameter's column as the table of cells does (`param.N`, holding JSON text), beside
`case` and `draw`. `frames` decodes them for programs, and `labels` for people.
"""
