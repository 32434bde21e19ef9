needs: {base: pretrain.yaml}
workload: evaluate.py:evaluate
params: {split: test}
derived: {error: 1 - accuracy}
labels: {error: Test error}
resources: {gpu: 0}
