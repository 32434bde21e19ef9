# The hard instance of "Lost Domain Generalization Is a Natural Consequence of Lack of Training
# Domains": however much data each domain has, few domains leave an excess error.
#
# Ours: the masses of the points, the majority learner, and all the values below. At a fixed h the
# excess falls faster than the bound's shape; the last view shows the worst h shrinking as E grows.
description: How much error do few domains leave, even with endless data in each?
workload: bernoulli
params:
  m: 11
axes:
  E: {from: 4, to: 1024, times: 2}
  per_domain: [1, 10, .inf]
  h: [0.02, 0.05, 0.1, 0.3, 0.6]
seeds: 50
resources: {gpu: 0}
report:
  - {title: Simulated excess error, x: E, y: excess, color: per_domain, where: {h: 0.3}}
  - {title: Exact excess error, x: E, y: expected_excess, color: per_domain, where: {h: 0.3}}
  - {title: The bound without its constant, x: E, y: bound, color: h, where: {per_domain: .inf}}
  - {title: The worst margin, x: h, y: expected_excess, color: E, where: {per_domain: .inf}}
