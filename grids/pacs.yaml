# Figure 5, middle, of Zhang et al., "Are All Unseen Data Out-of-Distribution?" (arXiv 2312.16243).
# Submit divergence-pacs too, and the report sets each target's distance beside its error.
# Momentum and the number of epochs follow the code of De Silva et al., as the paper says it does.
# Ours: all six pairs of sources, the values of N, a fixed fifth of each class as the test pool, and
# batches split evenly over the sources.
#
# Smaller: --set 'N=[32, 128]' --set model=wrn-10-2 --set epochs=5 --set seeds=2
description: Does more source data help on unseen PACS styles?
workload: classify
params:
  dataset: pacs
  classes: [dog, elephant, guitar, horse]
  size: 64
  M: 25
  model: wrn-16-4
  optimizer: sgd
  lr: 0.01
  schedule: cosine
  weight_decay: 1e-5
  epochs: 100
  batch: 8  # 16 in all
  normalize: [0.5, 0.25]
axes:
  N: {from: 32, to: 1024, times: 2}
cases:
  - sources: [art_painting, cartoon]
    axes: {target: [photo, sketch]}
  - sources: [art_painting, photo]
    axes: {target: [cartoon, sketch]}
  - sources: [art_painting, sketch]
    axes: {target: [cartoon, photo]}
  - sources: [cartoon, photo]
    axes: {target: [art_painting, sketch]}
  - sources: [cartoon, sketch]
    axes: {target: [art_painting, photo]}
  - sources: [photo, sketch]
    axes: {target: [art_painting, cartoon]}
seeds: 10
report: {x: N, y: error, color: target, facet: [sources], beside: divergence-pacs}
