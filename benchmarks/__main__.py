"""Every CPU benchmark, one after another. Run it on a machine that does nothing else.

python -m benchmarks [--domainbed CHECKOUT] [--data data]
"""

import subprocess
import sys

NAMES = ("scheduling", "heavy_trials", "scale", "reading", "simulation", "algorithms", "training")

for name in NAMES:
    print(f"\n=== {name}", flush=True)
    arguments = sys.argv[1:] if name == "training" else []
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)
