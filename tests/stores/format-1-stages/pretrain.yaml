workload: pretrain.py:train
params: {width: 10}
axes: {lr: [1, 2]}
select: {min: loss, over: [lr]}
seeds: 2
resources: {gpu: 0}
