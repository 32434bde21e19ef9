# Figure 4, left, of Zhang et al., "Are All Unseen Data Out-of-Distribution?" (arXiv 2312.16243).
# Momentum and the number of epochs follow the code of De Silva et al., as the paper says it does.
# Ours: the values of N, and testing on the target's whole test pool.
#
# Smaller: --set 'N=[200, 800]' --set M=100 --set epochs=10 --set seeds=3
description: Does more data from one half of CINIC-10 help on the other?
workload: classify
params:
  dataset: cinic10
  model: wrn-10-2
  optimizer: sgd
  lr: 0.01
  schedule: cosine
  weight_decay: 1e-5
  epochs: 100
  batch: 128  # there is one source
  normalize: [0.5, 0.25]
axes:
  N: {from: 200, to: 12800, times: 2}
cases:
  - {label: CIFAR to ImageNet, sources: [cifar], target: imagenet}
  - {label: ImageNet to CIFAR, sources: [imagenet], target: cifar}
seeds: 10
report: {x: N, y: error, color: case}
