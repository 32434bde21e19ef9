# Figure 2 of "Are All Unseen Data Out-of-Distribution?" (arXiv 2312.16243): a threshold in one
# dimension, fitted to sources at shifts 0 and 1.2.
#
# Ours: mu, the values of N, the targets other than 0.4, 0.6 and 1.6, and the seeds. There are
# enough of both to set each fitted floor beside `limit_error`, the formula at infinite N.
description: Does more source data help a threshold on a shifted target?
workload: fld
params:
  shift: 1.2
  mu: 1
  M: 100
axes:
  N: {from: 4, to: 1024, times: 2}
  target: [0.4, 0.6, 1.0, 1.6, 2.4]
seeds: 400
resources: {gpu: 0}
report:
  - {title: Simulated error, x: N, y: error, color: target, tolerance: 0.005}
  - {title: The formula, x: N, y: expected_error, color: target, tolerance: 0.005}
  - {title: The formula at infinite N, kind: table, y: limit_error, rows: N, columns: target, where: {N: 1024}}
