workload: curve.py:train
axes:
  size: [1, 2, 3]
  target: [0, 0.5]
seeds: 2
keep_models: true
select: {max: val}
report: {x: size, y: error, color: target, better: lower}
