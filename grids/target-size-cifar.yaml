# Figure 6 of Zhang et al., "Are All Unseen Data Out-of-Distribution?" (arXiv 2312.16243).
# M only affects evaluation, so each seed trains once.
# Momentum and the number of epochs follow the code of De Silva et al., as the paper says it does.
# Ours: N, the values of M, and batches split evenly over the sources.
#
# Smaller: --set N=400 --set epochs=10 --set seeds=3
description: Does the measured error depend on the number of test images?
workload: classify
params:
  dataset: rotated_cifar10
  classes: [bird, cat]
  sources: [0, 60]
  N: 3200
  model: wrn-10-2
  optimizer: sgd
  lr: 0.01
  schedule: cosine
  weight_decay: 1e-5
  epochs: 100
  batch: 64  # 128 in all
  normalize: [0.5, 0.25]
axes:
  M: {from: 25, to: 800, times: 2}
  target: [30, 135]
seeds: 10
report: {x: M, y: error, color: target}
