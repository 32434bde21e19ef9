"""Reads the output of a DomainBed sweep as a grid."""

from orchestrator.domainbed.sweep import Sweep, read_sweep

__all__ = ["Sweep", "read_sweep"]
