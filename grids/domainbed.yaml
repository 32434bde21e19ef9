# The standard table of Gulrajani and Lopez-Paz, "In Search of Lost Domain Generalization": five
# datasets, each domain in turn as the target, 20 draws of hyper-parameters, 3 seeds. That is 1,320
# trials for each algorithm, on GPUs. The search spaces are DomainBed's, and the network is that of
# its published tables: torchvision's original ResNet-50, with batch norm frozen.
#
# One part: --where dataset=pacs --where algorithm=erm
# From your DomainBed: add "domainbed:VREx" to `algorithm`, and its own spaces to `search`, such as
#          hyper.vrex_lambda: {loguniform: [0.1, 1e5]}
# Its third selection rule: --set leave_one_out=true
# Smaller: --where dataset=pacs --set model=tinyconv --set freeze_bn=false --set size=32
#          --set steps=100 --set algorithm=erm --set search.draws=2 --set seeds=2
#
# What differs from DomainBed:
# - The holdout is other images, and has the classes in their proportions. The draws are other
#   values from the same spaces. At one seed, all algorithms start from the same head and see the
#   same batches; DomainBed seeds each run apart.
# - Batches are drawn without replacement.
# - Crops are taken after scaling to 224 pixels, and the colour jitters come in a fixed order.
# - Validation images are not augmented. DomainBed augments those of the sources.
# - Transparent pixels become white, and EXIF orientation is applied. A truncated image is an
#   error, except in VLCS.
# - Evaluation follows updates 300, 600, ... and 5,001. DomainBed's follows 1, 301, ... and 5,001.
# - dann and cdann have no gradient penalty. Their discriminator keeps its default shape, Adam's
#   first beta stays 0.5, and both networks share one learning rate and weight decay. DomainBed
#   searches all of these; `domainbed:DANN` has them as `hyper.NAME`.
# - All algorithms share `lr`, `batch` and their spaces. DomainBed has others for ARM, RDM and ADRMX.
# - Its latest code defaults to AugMix weights and lets batch norm train. Its tables did neither.
# - The standard error has divisor n - 1, which at 3 seeds is 1.22 times DomainBed's.
description: Which algorithm generalises best, under DomainBed's protocol?
workload: classify
params:
  sources: others
  split: domainbed
  holdout: 0.2
  model: timm/resnet50.tv_in1k
  freeze_bn: true
  augment: domainbed
  optimizer: adam
  lr: 5e-5
  batch: 32
  steps: 5001
  eval_every: 300
axes:
  algorithm: [erm, irm, groupdro, mixup, mldg, coral, mmd, dann, cdann]
cases:
  - dataset: vlcs
    axes: {target: [Caltech101, LabelMe, SUN09, VOC2007]}
  - dataset: pacs
    axes: {target: [art_painting, cartoon, photo, sketch]}
  - dataset: office_home
    axes: {target: [Art, Clipart, Product, Real World]}
  - dataset: terra_incognita
    axes: {target: [location_100, location_38, location_43, location_46]}
  - dataset: domainnet
    eval_every: 1000
    axes: {target: [clipart, infograph, painting, quickdraw, real, sketch]}
    search: {batch: {lograndint: [8, 32]}}
search:
  draws: 20
  lr: {loguniform: [1e-5, 3.16e-4]}
  weight_decay: {loguniform: [1e-6, 1e-2]}
  batch: {lograndint: [8, 46]}
  dropout: {choice: [0, 0.1, 0.5]}
  # An algorithm ignores the others' hyper-parameters.
  irm_lambda: {loguniform: [0.1, 1e5]}
  irm_anneal: {lograndint: [1, 10000]}
  groupdro_eta: {loguniform: [1e-3, 0.1]}
  mixup_alpha: {loguniform: [0.1, 10]}
  mldg_beta: {loguniform: [0.1, 10]}
  meta_test: {choice: [1, 2]}
  mmd_gamma: {loguniform: [0.1, 10]}
  dann_lambda: {loguniform: [0.01, 100]}
  dann_steps: {lograndint: [1, 8]}
seeds: 3
select: source_val
report:
  - kind: table
    y: accuracy
    rows: algorithm
    columns: dataset
    average_over: [target]
    average: true
    percent: true
    digits: 1
    spread: se
    baseline: {algorithm: erm}
