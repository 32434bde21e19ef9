# Figures 9 to 11 of Zhang et al., "Are All Unseen Data Out-of-Distribution?" (arXiv 2312.16243).
# Momentum and the number of epochs follow the code of De Silva et al., as the paper says it does.
# Ours: keeping half of each batch, sampling it by Gumbel top-k, Euclidean distances in the reward,
# the values of N, and batches split evenly over the sources.
#
# Smaller: --set 'N=[100, 400, 1600]' --set epochs=10 --set seeds=3
description: Does training on the most spread-out images help on a far rotation?
workload: classify
params:
  dataset: rotated_cifar10
  classes: [bird, cat]
  sources: [0, 60]
  target: 135
  M: 400
  model: wrn-10-2
  optimizer: sgd
  lr: 0.01
  schedule: cosine
  weight_decay: 1e-5
  epochs: 100
  batch: 64  # 128 in all
  normalize: [0.5, 0.25]
  keep: 0.5
axes:
  algorithm: [erm, random_select, rl_select]
  N: {from: 100, to: 6400, times: 2}
seeds: 10
report:
  - {x: N, y: error, color: algorithm, baseline: {algorithm: erm}}
  - &rewards
    kind: training
    y: reward
    color: algorithm
    where: {algorithm: [random_select, rl_select]}
  - {<<: *rewards, y: unit_reward}
  - {kind: points, where: {algorithm: [random_select, rl_select]}}
