# Figure 7 of Zhang et al., "Are All Unseen Data Out-of-Distribution?" (arXiv 2312.16243).
# Pre-training runs once, on the ImageNet half of CINIC-10, for all N and seeds.
# Momentum, the number of epochs and training the new head alone for the first half follow the code
# of De Silva et al.
# Ours: the values of N, and batches split evenly over the sources.
#
# Smaller: --set 'N=[100, 400]' --set epochs=10 --set pretrain.steps=200 --set seeds=3
# Without CINIC-10: --where 'case=[plain, augmented]'
description: Do augmentation or pre-training make more data help on a far target?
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
  pretrain: {dataset: null, domain: imagenet, epochs: 100, lr: 0.01}  # none without a dataset
axes:
  N: {from: 100, to: 6400, times: 2}
  target: [135, 30]
cases:
  - {label: plain}
  - {label: augmented, augment: crop}
  - {label: pre-trained, pretrain.dataset: cinic10, head_only: 0.5}
seeds: 10
report: {x: N, y: error, color: case, facet: [target], baseline: {case: plain}}
