# Figures 9 to 11 of Zhang et al., "Are All Unseen Data Out-of-Distribution?" (arXiv 2312.16243).
# The paper's target is "clipart", which PACS lacks; we take art_painting.
# Momentum and the number of epochs follow the code of De Silva et al., as the paper says it does.
# Ours: keeping half of each batch, sampling it by Gumbel top-k, Euclidean distances in the reward,
# the values of N, the test pool, and batches split evenly over the sources.
#
# Smaller: --set 'N=[32, 128]' --set model=wrn-10-2 --set epochs=5 --set seeds=2
description: Does training on the most spread-out images help on an unseen PACS style?
workload: classify
params:
  dataset: pacs
  classes: [dog, elephant, guitar, horse]
  size: 64
  sources: [cartoon, sketch]
  target: art_painting
  M: 25
  model: wrn-16-4
  optimizer: sgd
  lr: 0.01
  schedule: cosine
  weight_decay: 1e-5
  epochs: 100
  batch: 8  # 16 in all
  normalize: [0.5, 0.25]
  keep: 0.5
axes:
  algorithm: [erm, random_select, rl_select]
  N: {from: 32, to: 1024, times: 2}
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
