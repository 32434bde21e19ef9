"""timm's models, and what their trained weights expect of images.

Importing timm takes seconds, which the other models should not pay.
"""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

from workloads.models.classifier import Classifier, Shape
from workloads.names import unknown

PREFIX = "timm/"
NO_WEIGHTS = "none"


def timm_model(
    shape: Shape, classes: int, *, name: str, weights: str | Path | None = None
) -> Classifier:
    """`weights` is a tag of this architecture in timm, such as `a1_in1k`, or a file."""
    import timm

    full = f"{name.partition('.')[0]}.{weights}" if isinstance(weights, str) else name
    config = timm.get_pretrained_cfg(name)
    try:
        features = timm.create_model(
            full,
            pretrained=weights is not None,
            pretrained_cfg_overlay={"file": str(weights)} if isinstance(weights, Path) else None,
            in_chans=shape[0],
            num_classes=0,
            # timm then scales the position embedding of the weights to this size.
            **({"img_size": shape[1]} if config and config.fixed_input_size else {}),
        )
    except FileNotFoundError as error:
        if not isinstance(weights, str):
            raise
        raise FileNotFoundError(
            f"the weights {PREFIX}{full} are not in this machine's Hugging Face cache, and could "
            f"not be downloaded. Run `hf download {timm.get_pretrained_cfg(full).hf_hub_id}` on a "
            "machine that shares that cache and has internet, or give a file as weights"
        ) from error
    width = getattr(features, "head_hidden_size", features.num_features)
    return Classifier(features, width, classes)


def has_weights(model: str, weights: str | None) -> bool:
    """Whether a cell with these parameters starts from trained weights."""
    return is_timm(model) if weights is None else weights != NO_WEIGHTS


def is_timm(model: str) -> bool:
    return model.startswith(PREFIX) and ":" not in model


@cache
def full_name(model: str) -> str:
    """timm's spelling of `timm/NAME`, with the tag of its default weights if it names none."""
    import timm

    given = model.removeprefix(PREFIX)
    architecture, _, tag = given.partition(".")
    architectures = {name.lower(): name for name in timm.list_models()}
    if architecture not in architectures:
        raise unknown("model", "timm model", architecture, list(architectures))
    architecture = architectures[architecture]
    names = timm.list_pretrained(f"{architecture}.*")
    if not tag:
        config = timm.get_pretrained_cfg(architecture)
        return f"{architecture}.{config.tag}" if names else architecture
    for name in names:
        if name.lower() == given:
            return str(name)
    raise unknown("model", "timm weights", model, [PREFIX + name for name in names])


@cache
def expected_input(model: str, channels: int) -> dict[str, Any]:
    """The defaults of `size` and `normalize`."""
    import timm

    config = timm.get_pretrained_cfg(full_name(model))
    mean, deviation = config.mean, config.std
    if channels != len(mean):
        mean, deviation = [sum(mean) / len(mean)], [sum(deviation) / len(deviation)]
    return {"size": config.input_size[-1], "normalize": (*mean, *deviation)}
