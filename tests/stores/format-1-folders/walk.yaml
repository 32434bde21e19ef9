workload: walk.py:train
axes: {rate: [1, 2, 10]}
stop_if: {loss: {above: 15}}
resources: {gpu: 0}
report: {x: rate, y: loss, better: lower}
