workload: race.py:train
search: {draws: 5, width: {randint: [1, 100]}}
select: {min: loss}
grace: 1s
resources: {gpu: 0}
