# Wang, Wu and Zhang, "Lost Domain Generalization Is a Natural Consequence of Lack of Training
# Domains": the full sweep on coloured MNIST, with DomainBed's training settings. It needs GPUs.
# For the paper's second rule, report with --select oracle, or oracle_step.
# Ours: MNIST is cut into ten shards, one for the target and nine that the sources take in turn;
# the sources are drawn anew for each seed; batches are drawn without replacement.
#
# Smaller: --set 'E=[2, 8]' --set model=mlp --set steps=200 --set seeds=2
description: Do more training domains help on an unseen one of coloured MNIST?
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
  algorithm: [erm, irm, groupdro, mixup, mldg, coral, mmd, dann, cdann]
  E: [2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 48, 96, 192]
seeds: 5
select: source_val
report:
  - {x: E, y: accuracy, color: algorithm, baseline: {algorithm: erm}}
  - {kind: table, y: accuracy, rows: algorithm, columns: E}
