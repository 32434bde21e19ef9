# Figure 5, left, of Zhang et al., "Are All Unseen Data Out-of-Distribution?" (arXiv 2312.16243).
# Submit divergence-rotated-mnist too, and the report sets each target's distance beside its error.
# Momentum and the number of epochs follow the code of De Silva et al., as the paper says it does.
# Ours: the values of N, the targets between 15° and 60°, and batches split evenly over
# the sources.
#
# Smaller: --set 'N=[100, 400, 1600]' --set epochs=10 --set seeds=3
description: Does more source data help on unseen rotations of MNIST?
workload: classify
params:
  dataset: rotated_mnist
  sources: [0, 30]
  M: 200  # 2,000 test images
  model: smallconv
  optimizer: sgd
  lr: 0.01
  schedule: cosine
  weight_decay: 1e-5
  epochs: 100
  batch: 64  # 128 in all
  normalize: [0.5, 0.25]
axes:
  N: {from: 100, to: 12800, times: 2}
  target: [15, 30, 45, 60]
seeds: 10
report: {x: N, y: error, color: target, beside: divergence-rotated-mnist}
