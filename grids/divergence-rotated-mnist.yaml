# How far each target of the rotated-mnist grid lies from its sources, by the H-divergence of
# "Are All Unseen Data Out-of-Distribution?" (arXiv 2312.16243).
#
# Ours: the estimate (ridge regression on random features of the pixels, in 5 folds), the number of
# points, the targets beyond 60°, and the seeds.
description: Which rotations of MNIST are out of distribution for sources at 0° and 30°?
workload: divergence
params:
  dataset: rotated_mnist
  sources: [0, 30]
  points: 2000
axes:
  target: [15, 30, 45, 60, 75, 90]
seeds: 5
resources: {gpu: 0}
report:
  - {title: Distance to the even mixture of the sources, x: target, y: distance}
  - {title: Distance to the nearest mixture, x: target, y: near}
  - {title: Verdicts, kind: table, y: verdict, rows: target, columns: sources}
