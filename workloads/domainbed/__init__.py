"""Runs classes with DomainBed's interface as they are. DomainBed itself is the user's own.

Such a class is never compiled or recorded as a graph, and `train_loss` is what it calls its loss,
which may leave out its penalty. One that cannot be pickled runs without checkpoints or kept models.
Where batch norm trains, `domainbed:CORAL` differs from `coral`, as it normalises each source apart.
"""

from workloads.domainbed.networks import Featurizer

__all__ = ["Featurizer"]
