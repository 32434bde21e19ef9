"""Runs classes with DomainBed's interface as they are. DomainBed itself is the user's own."""

from workloads.domainbed.networks import Featurizer

__all__ = ["Featurizer"]
