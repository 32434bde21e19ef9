workload: tuned.py:train
axes: {depth: [1]}
resources: {gpu: 0}
