"""Checks and measures `classify` on a GPU, in parts of under four minutes each.

    python -m benchmarks.gpu [PART ...]
    python -m benchmarks.gpu --device cpu --tiny     # only shows that these files run

It needs torch with NumPy, Pillow and scikit-learn, and neither Ray nor data. Up to 16 processes
get ready side by side, so it expects 16 cores and an 80 GB GPU.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Sequence
from functools import partial

import torch

from benchmarks.on_gpu.agreement import agreement
from benchmarks.on_gpu.company import company
from benchmarks.on_gpu.rates import LARGE, SMALL, rates
from benchmarks.on_gpu.steps import steps
from benchmarks.on_gpu.trials import PART_SECONDS, Place

PARTS = {
    "agreement": agreement,
    "small": partial(rates, SMALL),
    "large": partial(rates, LARGE),
    "steps": steps,
    "company": company,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if a result differs from the CPU's, or a measurement fails."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="a few steps, whose rates mean nothing")
    args = parser.parse_args(argv)
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU; `--device cpu --tiny` runs without one")
    name = torch.cuda.get_device_name() if args.device == "cuda" else "CPU"
    print(name, "with torch", torch.__version__, flush=True)
    passed = True
    for part in args.parts or PARTS:
        start = time.monotonic()
        passed &= PARTS[part](Place(args.device, args.tiny), start + PART_SECONDS)
        print(f"  ({part} took {time.monotonic() - start:.0f} s)", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
