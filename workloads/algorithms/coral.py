"""Deep CORAL (Sun and Saenko, 2016): matches the domains' feature means and covariances."""

from __future__ import annotations

import math

from torch import Tensor

from workloads.algorithms.alignment import Alignment


class CORAL(Alignment):
    min_batch = 2
    capturable = True

    @staticmethod
    def penalty(features: Tensor) -> Tensor:
        """The mean of (a − b)² over pairs is twice the variance."""
        domains, batch, width = features.shape
        # A common shift changes nothing, and near the origin the means keep more digits.
        features = features - features.detach().mean((0, 1))
        means = features.mean(1, keepdim=True)
        centred = (features - means) / math.sqrt(batch - 1)
        # Σ‖C − mean C‖² = Σ‖C‖² − ‖ΣC‖² / E. As ‖ZᵀZ‖ = ‖ZZᵀ‖, the smaller product serves for ‖C‖,
        # and E covariance matrices (3 GB for ResNet-50 at E = 192) are never formed.
        own = centred @ centred.mT if batch < width else centred.mT @ centred
        rows = centred.flatten(0, 1)
        deviations = own.square().sum() - (rows.T @ rows).square().sum() / domains
        return 2 * (means.var(0).mean() + deviations / ((domains - 1) * width * width))
