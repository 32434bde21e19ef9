import subprocess
import sys

import pytest

STEPS = """
import psutil, resource, torch
from workloads.algorithms import ALGORITHMS, Setup
from workloads.models.mlp import mlp
from workloads.training.allocator import keep_freed_memory

keep_freed_memory()
x, y = torch.rand(192, 64, 2, 28, 28), torch.randint(2, (192, 64))
for name, kind in ALGORITHMS.items():
    objective = kind(Setup(mlp((2, 28, 28), 2), torch.optim.Adam, 192, classes=2)).update(x, y)
    assert objective.isfinite(), name
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024))
"""


@pytest.mark.slow
def test_every_algorithm_takes_a_step_on_192_domains_in_under_4_gb():
    peak = subprocess.run([sys.executable, "-c", STEPS], check=True, stdout=subprocess.PIPE).stdout
    assert int(peak) < 4e9
