import pytest
import torch

from orchestrator.trial import ParameterError, Trial
from tests.workloads.test_classify import NEAR, logged, run, weights
from workloads.hooks.parameters import resolve
from workloads.training.network import build_model

CELL = {"dataset": "pacs", "sources": ["photo"], "target": "sketch"}


def resolved(**params):
    cell = resolve(CELL | params)
    assert resolve(cell) == cell
    return cell["model"], cell["size"], cell["normalize"]


def test_a_timm_model_brings_its_size_and_normalisation_unless_the_grid_has_its_own():
    assert resolved(model="timm/ResNet50") == ("timm/resnet50.a1_in1k", 224, "imagenet")
    assert resolved(model="timm/vit_base_patch16_384")[1:] == (384, (0.5, 0.5))
    clip = resolved(model="timm/vit_base_patch16_clip_224.openai")[2]
    assert clip == pytest.approx((0.481, 0.458, 0.408, 0.269, 0.261, 0.276), abs=1e-3)
    assert resolved(model="timm/resnet50.tv_in1k", size=64, normalize="none")[1:] == (64, "none")
    for model, hint in [("timm/resnet5O", '"resnet50"'), ("timm/resnet50.tv", "resnet50.tv_in1k")]:
        with pytest.raises(ParameterError, match=f"did you mean.*{hint}"):
            resolved(model=model)


def test_a_vit_trains_at_another_size_from_a_file_and_serves_a_later_target(tmp_path):
    start = build_model("timm/test_vit", (3, 160, 160), 2, "none").features
    torch.save(start.state_dict(), tmp_path / "vit.pth")
    params = {"model": "timm/test_vit", "weights": "vit.pth", "size": 32, "steps": 2, "lr": 1e-6}
    trial = run(Trial([NEAR], data=tmp_path, keeps_model=True), **params)
    kept = trial.kept()["weights"]["features"]
    torch.testing.assert_close(kept["cls_token"], start.cls_token.data, atol=1e-5, rtol=0)
    torch.testing.assert_close(
        kept["blocks.0.attn.qkv.weight"], start.blocks[0].attn.qkv.weight.data, atol=1e-5, rtol=0
    )
    assert logged(run(Trial([NEAR], kept=trial.model), **params)) == logged(trial)


def test_a_node_without_internet_says_how_to_get_the_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"`hf download timm/test_vit\.r160_in1k`"):
        build_model("timm/test_vit", (3, 160, 160), 2)


def test_adamw_decays_the_weights_apart_from_the_gradient():
    params = {"model": "mlp", "steps": 1, "lr": 0.1}
    start, plain = weights(run(**params | {"lr": 0.0})), weights(run(**params))
    decayed = weights(run(**params, optimizer="adamw", weight_decay=2.0))
    torch.testing.assert_close(decayed, plain - 0.2 * start)
