# Figure 6 of Zhang et al., "Are All Unseen Data Out-of-Distribution?" (arXiv 2312.16243).
# M only affects evaluation, so each seed trains once.
# The classes, momentum and number of epochs follow the code of De Silva et al.
# Ours: the sources, N, the values of M, and batches split evenly over the sources.
#
# Smaller: --set N=160 --set model=wrn-10-2 --set epochs=5 --set seeds=2
description: Does the measured error on DomainNet depend on the number of test images?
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
  sources: [painting, sketch]
  N: 2560
  model: wrn-16-4
  optimizer: sgd
  lr: 0.01
  schedule: cosine
  weight_decay: 1e-5
  epochs: 100
  batch: 8  # 16 in all
  normalize: [0.5, 0.25]
axes:
  M: [2, 5, 10, 15, 20, 25]
  target: [infograph, clipart]
seeds: 3
report: {x: M, y: error, color: target}
