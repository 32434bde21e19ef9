# More source images help on a target near the sources, and hardly on a far one.
# Trains a small network on digits rotated by 0° and 30°. Needs no download.
#
# This is the sample-size study in miniature, and every setting is ours.
description: Does more source data help on unseen rotations?
workload: classify
params:
  dataset: rotated_digits
  sources: [0, 30]
  model: tinyconv
  optimizer: sgd
  lr: 0.05
  schedule: cosine
  batch: 32
  steps: 200
axes:
  N: {from: 20, to: 1280, times: 2}
  target: [15, 45, 60, 90]
seeds: 5
report: {x: N, y: error, color: target}
