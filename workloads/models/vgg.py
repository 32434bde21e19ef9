"""The convolutional part of torchvision's VGG-11, on images scaled to 32×32."""

from __future__ import annotations

from torch import nn

from workloads.models.classifier import Classifier, Shape


def vgg11(shape: Shape, classes: int) -> Classifier:
    # Importing torchvision takes seconds, which the other models should not pay.
    from torchvision.models.vgg import cfgs, make_layers

    layers = make_layers(cfgs["A"])
    layers[0] = nn.Conv2d(shape[0], layers[0].out_channels, 3, padding=1)
    # As the whole VGG initialises them. Its own classifier, of 120M weights, is never built.
    for layer in layers:
        if isinstance(layer, nn.Conv2d) and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            nn.init.zeros_(layer.bias)
    features = nn.Sequential(nn.Upsample((32, 32), mode="bilinear"), layers, nn.Flatten())
    return Classifier(features, 512, classes)
