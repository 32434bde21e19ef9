# De Silva et al., "The Value of Out-of-Distribution Data" (ICML 2023), on rotated CIFAR-10.
# Each trial trains on 100 upright images and m rotated ones, and is tested on upright images.
# `per_domain.others` is m, and the second of the sources is the angle.
# Ours: the three angles and the values of m are those whose errors we compare with theirs.
# Their code divides the red channel by 0.2, where this divides all three by 0.25.
#
# Smaller: --set 'per_domain.others=[0, 400, 2000]' --set epochs=10 --set seeds=3
description: Do rotated CIFAR-10 images help a network that has 100 upright ones?
workload: classify
params:
  dataset: rotated_cifar10
  classes: [bird, cat]
  per_domain.0: 100
  mix: pooled
  target: 0
  model: wrn-10-2
  optimizer: sgd
  lr: 0.01
  schedule: cosine
  weight_decay: 1e-5
  epochs: 100
  batch: 64  # 128 in all
  normalize: [0.5, 0.25]
axes:
  per_domain.others: [0, 100, 200, 400, 1000, 2000]
  sources: [[0, 10], [0, 60], [0, 135]]
seeds: 10
report: {x: per_domain.others, y: error, color: sources}
