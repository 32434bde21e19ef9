"""Networks. Each has `features`, a module from images to [n, d], and `head`, an `nn.Linear`.

A new one is a function or class that takes `(shape, classes)`. It gets a line in `registry.py`, or
a grid names it as `my.py:MyModel`.
"""

from workloads.models.classifier import Classifier, Shape

__all__ = ["Classifier", "Shape"]
