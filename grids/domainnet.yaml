# Figure 5, right, of Zhang et al., "Are All Unseen Data Out-of-Distribution?" (arXiv 2312.16243).
# The classes, momentum and number of epochs follow the code of De Silva et al., as the paper says
# it does. Some classes have fewer than 25 test images, and `orch plan` names them.
# Ours: the values of N, the third pair of sources, and batches split evenly over the sources.
#
# Smaller: --set 'N=[80, 160]' --set model=wrn-10-2 --set epochs=5 --set seeds=2
description: Does more source data help on unseen DomainNet styles?
workload: classify
params:
  dataset: domainnet
  classes: [
    bat, bear, bird, butterfly, camel, cat, cow, crocodile, dog, dolphin, duck, elephant, flamingo,
    frog, giraffe, hedgehog, horse, kangaroo, lion, monkey, mouse, owl, panda, parrot, penguin, pig,
    rabbit, raccoon, rhinoceros, scorpion, sea_turtle, shark, sheep, snail, snake, squirrel, swan,
    tiger, whale, zebra,
  ]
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
  N: {from: 80, to: 5120, times: 2}
  target: [real, infograph, clipart]
cases:
  - sources: [painting, sketch]
  - sources: [quickdraw, sketch]
  - sources: [painting, quickdraw]
seeds: 3
keep_models: true  # a target that is added later needs no training
report: {x: N, y: error, color: target, facet: [sources]}
