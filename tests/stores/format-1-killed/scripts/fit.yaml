command: python fit.py scale.yaml {lr}
axes: {lr: [1, 5]}
workdir: trial
metrics: {csv: log.csv}
resources: {gpu: 0}
