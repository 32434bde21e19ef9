# For a fixed number of images, is it better to spread them over more domains?
#
# Neither study asks this, so every setting is ours. They are those of domains-cpu.
#
# Smaller: --set 'E=[2, 8]' --set 'N=[1000, 4000]' --set steps=100 --set seeds=2
description: More domains or more images?
workload: classify
params:
  dataset: colored_mnist
  target: 0.5
  model: mlp
  split: domainbed
  holdout: 0.2
  optimizer: adam
  lr: 1e-3
  batch: 32
  steps: 500
axes:
  N: {from: 1000, to: 32000, times: 2}
  E: {from: 2, to: 32, times: 2}
seeds: 10
select: last
report:
  - {kind: surface, y: accuracy, rows: E, columns: N}
  - {x: E, y: accuracy, color: N}
