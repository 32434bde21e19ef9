import pytest
import torch

from workloads.models.registry import MODELS, find_model
from workloads.training.network import build_model


@pytest.mark.parametrize("name", [*MODELS, "wrn-22-1"])
def test_a_model_is_its_head_on_its_features_at_the_smallest_size(name):
    side = find_model(name).smallest
    model = build_model(name, (2, side, side), 5).eval()
    images = torch.rand(3, 2, side, side)
    features = model.features(images)
    assert features.shape == (3, model.head.in_features)
    assert model(images).shape == (3, 5)
    assert torch.equal(model(images), model.head(features))


@pytest.mark.parametrize("name", ["tinyconv", "smallconv"])
def test_one_pixel_fewer_than_the_smallest_size_fails(name):
    side = MODELS[name].smallest
    with pytest.raises(RuntimeError):
        build_model(name, (1, side, side), 2).eval()(torch.rand(2, 1, side - 1, side - 1))


@pytest.mark.parametrize(
    ("name", "millions"),
    [("smallconv", 0.12), ("mnist-cnn", 0.37), ("wrn-16-4", 2.75), ("vgg11", 9.23)],
)
def test_a_model_has_its_published_number_of_weights(name, millions):
    model = build_model(name, (3, 32, 32), 10)
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6, 2) == millions


def test_only_wrn_10_2_is_narrowed():
    widths = [build_model(name, (3, 8, 8), 2).head.in_features for name in ("wrn-10-2", "wrn-16-2")]
    assert widths == [32, 128]


def test_a_resnet_takes_a_file_with_another_number_of_classes(tmp_path):
    from torchvision.models import resnet18

    saved = resnet18(num_classes=1000).state_dict()
    torch.save(saved, tmp_path / "resnet.pth")
    model = build_model("resnet18", (3, 32, 32), 7, "resnet.pth", tmp_path)
    assert torch.equal(model.features.layer4[1].conv2.weight, saved["layer4.1.conv2.weight"])
    assert model.head.out_features == 7
