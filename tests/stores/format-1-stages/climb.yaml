workload: climb.py:train
axes: {height: [10, 20]}
resources: {gpu: 0}
