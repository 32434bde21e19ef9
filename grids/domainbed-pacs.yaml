# The standard protocol of Gulrajani and Lopez-Paz, "In Search of Lost Domain Generalization":
# each domain in turn as the target, 20 draws of hyper-parameters, 3 seeds. It needs GPUs.
# The search spaces are DomainBed's. Add `leave_one_out: true` for its third selection rule.
#
# Ours: timm's a1_in1k weights, so the figures are not comparable with published tables; batches
# drawn without replacement; crops taken after scaling to 224 pixels; the colour jitters in a fixed
# order; DANN's discriminator keeps its default shape and shares the network's learning rate.
#
# Smaller: --set model=tinyconv --set weights=null --set freeze_bn=false --set size=32
#          --set steps=100 --set algorithm=erm --set search.draws=2 --set seeds=2
description: Which algorithm generalises best on PACS, under DomainBed's protocol?
workload: classify
params:
  dataset: pacs
  sources: others
  size: 224
  split: domainbed
  holdout: 0.2
  model: resnet50
  weights: timm/resnet50.a1_in1k
  freeze_bn: true
  normalize: imagenet
  augment: domainbed
  optimizer: adam
  lr: 5e-5
  batch: 32
  steps: 5001
  eval_every: 300
axes:
  target: [art_painting, cartoon, photo, sketch]
search:
  draws: 20
  lr: {loguniform: [1e-5, 3.16e-4]}
  weight_decay: {loguniform: [1e-6, 1e-2]}
  batch: {lograndint: [8, 46]}
  dropout: {choice: [0, 0.1, 0.5]}
cases:
  - algorithm: erm
  - algorithm: irm
    search:
      irm_lambda: {loguniform: [0.1, 1e5]}
      irm_anneal: {lograndint: [1, 10000]}
  - algorithm: groupdro
    search: {groupdro_eta: {loguniform: [1e-3, 0.1]}}
  - algorithm: mixup
    search: {mixup_alpha: {loguniform: [0.1, 10]}}
  - algorithm: mldg
    search:
      mldg_beta: {loguniform: [0.1, 10]}
      meta_test: {choice: [1, 2]}
  - axes: {algorithm: [coral, mmd]}
    search: {mmd_gamma: {loguniform: [0.1, 10]}}
  - axes: {algorithm: [dann, cdann]}
    search:
      dann_lambda: {loguniform: [0.01, 100]}
      dann_steps: {lograndint: [1, 8]}
seeds: 3
select: source_val
report:
  kind: table
  y: accuracy
  rows: algorithm
  columns: target
  average: true
  baseline: {algorithm: erm}
