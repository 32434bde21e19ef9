# Wang, Wu and Zhang, "Lost Domain Generalization Is a Natural Consequence of Lack of Training
# Domains": more images in each domain, in place of more domains.
# Ours: MNIST is cut into ten shards, one for the target and nine that the sources take in turn;
# the sources are drawn anew for each seed; batches are drawn without replacement.
# Also ours: the values of E and per_domain; above 7,000 images a source draws on all nine shards;
# 5 seeds where the paper has one.
#
# Smaller: --set 'E=[2, 8]' --set model=mlp --set steps=200 --set seeds=2
description: Can more images in each domain make up for few domains?
workload: classify
params:
  dataset: colored_mnist
  target: 0.5
  model: mnist-cnn
  split: domainbed
  holdout: 0.2
  optimizer: adam
  lr: 1e-3
  batch: 64
  steps: 5001
  eval_every: 100
axes:
  algorithm: [erm, irm]
  E: [2, 4, 8, 16]
  per_domain: [1000, 2000, 5000, 10000, 20000]
seeds: 5
select: oracle
report: {x: per_domain, y: accuracy, color: E, facet: [algorithm]}
