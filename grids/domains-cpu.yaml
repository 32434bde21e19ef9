# Wang, Wu and Zhang, "Lost Domain Generalization Is a Natural Consequence of Lack of Training
# Domains": the finding, at a size that a laptop can run.
# Ours: MNIST is cut into ten shards, one for the target and nine that the sources take in turn;
# the sources are drawn anew for each seed; batches are drawn without replacement.
# Also ours: a small MLP; half the batch; a tenth of the steps, with IRM's penalty raised after a
# tenth of those, as in the full sweep; the last step's model.
#
# Smaller: --set 'E=[2, 8]' --set steps=100 --set seeds=2
description: Do more training domains help on an unseen one of coloured MNIST?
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
  irm_anneal: 50
axes:
  algorithm: [erm, irm, groupdro, mixup, mldg, coral, mmd, dann, cdann]
  E: [2, 4, 8, 16, 48]
seeds: 5
select: last
report:
  - {x: E, y: accuracy, color: algorithm, baseline: {algorithm: erm}}
  - {kind: table, y: accuracy, rows: algorithm, columns: E}
