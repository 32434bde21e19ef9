workload: race.py:train
seeds: [8]
search: {draws: 8, width: {choice: [1, 2, 3, 4, 6, 7, 8, 9]}}
select: {min: loss}
