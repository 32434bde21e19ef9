# Wang, Wu and Zhang, "Lost Domain Generalization Is a Natural Consequence of Lack of Training
# Domains": selection by leaving one domain out. A cell needs E extra runs, so it needs many GPUs.
# Its own cells are those of domains-colored and domains-rotated, and do not train again.
# Ours: MNIST is cut into ten shards, one for the target and nine that the sources take in turn;
# the sources are drawn anew for each seed; batches are drawn without replacement.
# Also ours: a dropped source is scored on its validation images, since sources share the others;
# a run that is left with one source uses erm.
#
# Smaller: --set 'E=[2, 4]' --set model=mlp --set steps=200 --set seeds=2
description: Do more training domains help when the model is chosen by leaving one out?
workload: classify
params:
  model: mnist-cnn
  split: domainbed
  holdout: 0.2
  optimizer: adam
  lr: 1e-3
  batch: 64
  steps: 5001
  eval_every: 100
axes:
  algorithm: [erm, irm, groupdro, mixup, mldg, coral, mmd, dann, cdann]
  E: {from: 2, to: 30, step: 2}
cases:
  - {dataset: colored_mnist, target: 0.5}
  - {dataset: rotated_mnist, target: 45}
seeds: 5
leave_one_out: true
select: leave_one_out
report:
  - {x: E, y: accuracy, color: algorithm, facet: [dataset], baseline: {algorithm: erm}}
  - {kind: table, y: accuracy, rows: algorithm, columns: E, facet: [dataset]}
