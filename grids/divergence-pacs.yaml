# How far each target of the pacs grid lies from its sources, by the H-divergence of
# "Are All Unseen Data Out-of-Distribution?" (arXiv 2312.16243).
#
# Ours: the estimate (ridge regression on random features of the pixels, in 5 folds), the number of
# points (about all that photo has), all six pairs of sources, and the seeds.
description: Which PACS styles are out of distribution for each pair of the others?
workload: divergence
params:
  dataset: pacs
  classes: [dog, elephant, guitar, horse]
  size: 64
  points: 600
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
seeds: 5
resources: {gpu: 0}
report:
  - {title: Distance to the even mixture, kind: table, y: distance, rows: sources, columns: target}
  - {title: Verdicts, kind: table, y: verdict, rows: sources, columns: target}
