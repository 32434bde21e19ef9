workload: fld
params: {N: 4, target: 0.5}
resources: {gpu: 0}
