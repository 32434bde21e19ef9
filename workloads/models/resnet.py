"""timm's ResNets, optionally with trained weights."""

from __future__ import annotations

from pathlib import Path

from workloads.models.classifier import Classifier, Shape


def resnet(
    shape: Shape, classes: int, *, name: str, weights: str | Path | None = None
) -> Classifier:
    """`weights` is a tag of this architecture in timm, such as `a1_in1k`, or a file."""
    # Importing timm takes seconds, which the other models should not pay.
    import timm

    features = timm.create_model(
        f"{name}.{weights}" if isinstance(weights, str) else name,
        pretrained=weights is not None,
        pretrained_cfg_overlay={"file": str(weights)} if isinstance(weights, Path) else None,
        in_chans=shape[0],
        num_classes=0,
    )
    return Classifier(features, features.num_features, classes)
