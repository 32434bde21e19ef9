# Wang, Wu and Zhang, "Lost Domain Generalization Is a Natural Consequence of Lack of Training
# Domains": the same effect with a larger network.
# Ours: MNIST is cut into ten shards, one for the target and nine that the sources take in turn;
# the sources are drawn anew for each seed; batches are drawn without replacement.
# Also ours: images scaled to 32×32 for VGG-11, and 5 seeds where the paper has one.
#
# Smaller: --set 'E=[2, 4]' --set batch=8 --set steps=20
#          --set per_domain=500 --set M=100 --set seeds=1
description: Do more training domains help VGG-11 too?
workload: classify
params:
  dataset: colored_mnist
  target: 0.5
  model: vgg11
  split: domainbed
  holdout: 0.2
  optimizer: adam
  lr: 5e-5
  batch: 64
  steps: 5001
  eval_every: 100
axes:
  algorithm: [erm, irm]
  E: [2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 48, 96, 192]
seeds: 5
select: oracle
report: {x: E, y: accuracy, color: algorithm, baseline: {algorithm: erm}}
