# Figure 4, right, of Zhang et al., "Are All Unseen Data Out-of-Distribution?" (arXiv 2312.16243).
# Each task is two classes of CIFAR-10, labelled 0 and 1.
# Momentum and the number of epochs follow the code of De Silva et al., as the paper says it does.
# Ours: the three choices of tasks, the values of N, and batches split evenly over the sources.
#
# Smaller: --set 'N=[100, 200, 800]' --set epochs=10 --set seeds=3
description: Does more data from two tasks of CIFAR-10 help on a third?
workload: classify
params:
  dataset: split_cifar10
  optimizer: sgd
  lr: 0.01
  schedule: cosine
  weight_decay: 1e-5
  epochs: 100
  batch: 64  # 128 in all
  normalize: [0.5, 0.25]
axes:
  model: [smallconv, wrn-10-2]
  N: {from: 100, to: 12800, times: 2}
cases:
  - {label: T1 + T2 to T3, sources: [T1, T2], target: T3}
  - {label: T2 + T3 to T4, sources: [T2, T3], target: T4}
  - {label: T1 + T4 to T5, sources: [T1, T4], target: T5}
seeds: 10
report: {x: N, y: error, color: case, facet: [model]}
