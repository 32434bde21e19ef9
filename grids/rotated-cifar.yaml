# Figure 3, left, of Zhang et al., "Are All Unseen Data Out-of-Distribution?" (arXiv 2312.16243).
# Momentum and the number of epochs follow the code of De Silva et al., as the paper says it does.
# Ours: the values of N, the targets between 30° and 150°, and batches split evenly over
# the sources.
#
# Smaller: --set 'N=[100, 400, 1600]' --set epochs=10 --set seeds=3
description: Does more source data help on unseen rotations of CIFAR-10?
workload: classify
params:
  dataset: rotated_cifar10
  classes: [bird, cat]
  sources: [0, 60]
  M: 400
  model: wrn-10-2
  optimizer: sgd
  lr: 0.01
  schedule: cosine
  weight_decay: 1e-5
  epochs: 100
  batch: 64  # 128 in all
  normalize: [0.5, 0.25]
axes:
  N: {from: 100, to: 6400, times: 2}
  target: [30, 45, 75, 90, 120, 135, 150]
seeds: 10
report: {x: N, y: error, color: target}
