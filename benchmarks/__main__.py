"""Every CPU benchmark, one after another. Run it on a machine that does nothing else.

python -m benchmarks [--domainbed CHECKOUT] [--data data]
"""

import subprocess
import sys

for name in ("scheduling", "scale", "reading", "simulation", "algorithms", "training"):
    print(f"\n=== {name}", flush=True)
    arguments = sys.argv[1:] if name == "training" else []
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)
