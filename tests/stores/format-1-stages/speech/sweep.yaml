command: python speech.py {lr}
axes: {lr: [1, 10]}
metrics: {stdout: 'step (?P<step>\d+) loss (?P<loss>\d+)'}
stop_if: {loss: {above: 50}}
track: [../numbers.txt]
resources: {gpu: 0}
