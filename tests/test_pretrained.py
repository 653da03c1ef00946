"""Pretrained backbones, their feature cache, the GP that needs no training, and novelty.

The networks are tiny ones in local folders, in the hubs' own formats, so that no test needs the network.
"""

import importlib.util
import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import Ridge
from torch.nn.functional import normalize, one_hot

from dkt_lightning import options
from dkt_lightning.assembly import assemble
from dkt_lightning.backbones import hubs, pretrained
from dkt_lightning.data.feature_cache import cached_features
from dkt_lightning.data.image_format import ImageFormat
from dkt_lightning.episode import TaskSpec
from dkt_lightning.errors import UserError
from dkt_lightning.gp import cosine
from dkt_lightning.methods.frozen_gp import FrozenGP
from dkt_lightning.methods.novelty import fit_novelty
from dkt_lightning.model_file import load_model

MEAN, DEVIATION = [0.1, 0.2, 0.3], [0.5, 0.6, 0.7]
FORMAT = ImageFormat(32)
SPEC = TaskSpec("classification", FORMAT.shape, 2, {"image": FORMAT.to_json()})


def clusters(sizes, width=12, spread=0.6, tasks=1, seed=0):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    centres = torch.randn(tasks, len(sizes), width, generator=generator, dtype=torch.float64) + 0.5
    z = centres[:, labels] + spread * torch.randn(tasks, len(labels), width, generator=generator)
    return normalize(z, dim=2), one_hot(labels).double().expand(tasks, -1, -1)


def ridge_cosines(z, y, weights, noise, queries):
    w = Ridge(float(noise), fit_intercept=False).fit(z, y, sample_weight=weights).coef_
    return queries @ normalize(torch.from_numpy(w), dim=1).T


def balance(y):
    return y @ (y.sum(0).mean() / y.sum(0))


@pytest.mark.parametrize("width", [5, 40])
def test_leave_one_out_equals_refitting(width):
    z, y = clusters([2, 7, 4], width)
    found = cosine.Support.of(z, y).left_out_cosines(torch.tensor([0.2], dtype=torch.float64))[0]
    for i, rest in enumerate(~torch.eye(13, dtype=torch.bool)):
        expected = ridge_cosines(z[0, rest], y[0, rest], balance(y[0])[rest], 0.2, z[0, i])
        torch.testing.assert_close(found[i], expected)


@pytest.mark.parametrize("width", [5, 40])
def test_the_posterior_equals_scikit_learns(width):
    (z, y), (queries, _) = clusters([1, 7, 4], width), clusters([6], width, seed=1)
    posterior, weights = cosine.fit(z, y, None, 0.3, 0.05), balance(y[0])
    expected = ridge_cosines(z[0], y[0], weights, posterior.noise, queries[0]) / posterior.temperature
    torch.testing.assert_close(posterior(3 * queries).logits[0], expected)
    gp = GaussianProcessRegressor(kernels.DotProduct(0, "fixed"), alpha=(cosine.VARIANCE_NOISE / weights).numpy())
    _, deviation = gp.fit(z[0], y[0, :, 0]).predict(queries[0].numpy(), return_std=True)
    np.testing.assert_allclose(posterior(queries).latent_variance[0, :, 0], deviation**2)


def test_one_shot_takes_the_stated_defaults():
    z, y = clusters([1, 1, 1], 200)
    posterior, shared = cosine.fit(z, y, None, 0.3, 0.05), ((z[0] @ z[0].T).sum().item() - 3) / 6
    assert posterior.temperature.item() == pytest.approx(0.05)
    assert posterior.noise.item() == pytest.approx(0.3 * (1 - shared) / shared)


def test_each_support_set_gets_its_own_confidence():
    (clear, y), (muddled, _) = clusters([20] * 3, 30, spread=0.3), clusters([20] * 3, 30, spread=30)
    together = cosine.fit(torch.cat([clear, muddled]), y.expand(2, -1, -1), None, 0.3, 0.05)
    assert together.temperature[1] > 3 * together.temperature[0]
    alone = cosine.fit(muddled, y, None, 0.3, 0.05)
    torch.testing.assert_close(together(clear.expand(2, -1, -1)).logits[1:], alone(clear).logits)


def test_masked_examples_count_for_nothing():
    z, y = clusters([4, 3, 5])
    keep = torch.arange(12) % 3 > 0
    masked = cosine.fit(z, y, keep[None, :, None], 0.3, 0.05)(z)
    removed = cosine.fit(z[:, keep], y[:, keep], None, 0.3, 0.05)(z)
    torch.testing.assert_close(masked.logits, removed.logits)
    torch.testing.assert_close(masked.latent_variance, removed.latent_variance)


def test_a_large_class_does_not_swallow_a_small_one():
    z, y = clusters([60, 21], 30, tasks=20)
    assert cosine.fit(z[:, :61], y[:, :61], None, 0.3, 0.05)(z[:, 61:]).logits.argmax(2).double().mean() > 0.9


def test_novelty_flags_strangers_and_about_a_twentieth_of_the_rest():
    z, y = clusters([30] * 5, 60, tasks=20)
    place = torch.arange(150)
    support, known = (place % 30 < 10) & (place < 120), (place % 30 >= 10) & (place < 120)
    novelty = fit_novelty(FrozenGP(torch.nn.Identity()), z[:, support], y[:, support, :4])
    flagged = (novelty.score(z) > novelty.threshold).double()
    assert 0.01 < flagged[:, known].mean() < 0.07
    assert flagged[:, 120:].mean() > 0.8


def test_a_small_class_is_flagged_no_more_often_than_the_others():
    z, y = clusters([30] * 5, 60, tasks=20)
    place, labels = torch.arange(150) % 30, torch.arange(150) // 30
    support = place < torch.tensor([1, 3, 12, 12, 0])[labels]
    method, examples = FrozenGP(torch.nn.Identity()), (z[:, support], y[:, support, :4])
    novelty = fit_novelty(method, *examples)
    flagged = novelty.flags(novelty.score(z), method.adapt_features(*examples)(z)).double()
    shares = [flagged[:, ~support & (labels == label)].mean() for label in range(5)]
    assert 0.01 < shares[0] < 0.1 and max(shares[:4]) < 0.1 and shares[4] > 0.9, shares
    assert (novelty.score(z) > novelty.threshold)[:, 1:30].double().mean() > 0.3  # by the common threshold


def test_novelty_of_a_trained_gp_is_its_share_of_the_prior_variance():
    chosen = {"method": "dkt", "backbone": "identity", "kernel": "rbf", "likelihood": "gaussian"}
    chosen |= {"inference": "exact", "objective": "marginal"}
    recipe = {group: options.builtin(group, name) for group, name in chosen.items()}
    x, queries = torch.linspace(-1, 1, 6).view(1, 6, 1), torch.tensor([[[0.1], [1.8], [30.0]]])
    novelty = fit_novelty(assemble(recipe, TaskSpec("regression", (1,), 1)).eval(), x, x.sin(), classes=False)

    def share(support, at):
        gp = GaussianProcessRegressor(kernels.RBF(1.0, "fixed"), alpha=0.1 / np.log(2))
        return gp.fit(support, support).predict(at.numpy(), return_std=True)[1] ** 2

    np.testing.assert_allclose(novelty.score(queries)[0], share(x[0], queries[0]), rtol=1e-4)
    assert novelty.threshold.item() == pytest.approx(share(x[0, 1:], x[0, :1]).item(), rel=1e-4)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """For each hub, a model's folder and the function that the library itself computes."""
    timm, transformers = pytest.importorskip("timm"), pytest.importorskip("transformers")
    root = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    vit = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, **sizes)).eval()
    vit.save_pretrained(root / "hf")
    transformers.ViTImageProcessor(size=32, image_mean=MEAN, image_std=DEVIATION).save_pretrained(root / "hf")
    resnet = timm.create_model("test_resnet").eval()
    resnet.pretrained_cfg |= {"mean": MEAN, "std": DEVIATION, "input_size": (3, 32, 32)}
    timm.models.save_for_hf(resnet, root / "timm", safe_serialization=True)
    return {
        "hf": (root / "hf", lambda x: vit.vit(x).last_hidden_state[:, 0]),
        "timm": (root / "timm", lambda x: resnet.forward_head(resnet.forward_features(x), pre_logits=True)),
    }


@pytest.fixture
def photos(tmp_path):
    random = np.random.default_rng(0)
    for k in range(6):
        (tmp_path / "photos" / str(k)).mkdir(parents=True)
        for i, pixels in enumerate(random.integers(0, 200, 3) + random.integers(0, 50, (4, 8, 8, 3))):
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "photos" / str(k) / f"{i}.png")
    return ["dataset=folder", f"dataset.path={tmp_path / 'photos'}", "dataset.image_size=32"]


@pytest.fixture
def embedded(monkeypatch, tmp_path):
    """The number of images in each pass through a frozen network, starting from an empty cache."""
    monkeypatch.setenv("DKT_CACHE_DIR", str(tmp_path / "cache"))
    counts, extract = [], pretrained.Pretrained.extract
    monkeypatch.setattr(pretrained.Pretrained, "extract", lambda b, x: counts.append(len(x)) or extract(b, x))
    return counts


@pytest.mark.parametrize("hub", ["hf", "timm"])
def test_features_are_the_librarys_at_the_models_own_statistics(published, hub):
    folder, reference = published[hub]
    backbone = getattr(pretrained, hub)(SPEC, str(folder), bf16=False).train()
    pixels, (mean, deviation) = torch.rand(3, 3, 32, 32), FORMAT.statistics()
    expected = reference((pixels - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(DEVIATION).view(3, 1, 1))
    torch.testing.assert_close(backbone((pixels - mean) / deviation), expected, atol=1e-4, rtol=1e-4)
    backbone.bf16 = True
    assert torch.cosine_similarity(backbone((pixels - mean) / deviation), expected).min() > 0.99


def test_grey_images_of_another_size_are_converted(published):
    def features(channels, size):
        spec = TaskSpec("classification", (channels, size, size), 2)
        return pretrained.hf(spec, str(published["hf"][0]), bf16=False)(torch.full((1, channels, size, size), 0.3))

    torch.testing.assert_close(features(1, 50), features(3, 32), atol=1e-4, rtol=1e-4)


def test_the_cache_follows_the_pixels_and_the_weights(published, embedded):
    backbone, x = pretrained.timm(SPEC, str(published["timm"][0]), bf16=False), torch.rand(4, 3, 32, 32)
    first = cached_features(backbone, x)
    x[1, 0, 0, 0] += 1
    assert torch.equal(cached_features(backbone, x[[3, 1, 1, 0]])[[0, 3]], first[[3, 0]])
    assert embedded == [4, 1]
    backbone.load_state_dict({key: 2 * value for key, value in backbone.state_dict().items()})
    torch.testing.assert_close(cached_features(backbone, x), backbone.extract(x))


@pytest.mark.parametrize(("hub", "frozen"), [("hf", True), ("timm", True), ("timm", False)])
def test_training_and_loading_without_the_original(published, photos, embedded, train, tmp_path, hub, frozen):
    folder = shutil.copytree(published[hub][0], tmp_path / "model")
    before = getattr(pretrained, hub)(SPEC, str(folder))
    train(*photos, f"backbone={hub}", f"backbone.model={folder}", f"backbone.frozen={frozen}")
    assert sum(embedded) == 24 * frozen
    shutil.rmtree(folder)
    after = load_model(tmp_path / "run").method.backbone
    assert (after.fingerprint() == before.fingerprint()) == frozen
    assert after.log_weight.abs().max() > 0


def test_a_hub_name_is_a_model(published, photos, embedded, dkt, tmp_path):
    for run in ("first", "second"):
        model, rest = f"model=hf:{published['hf'][0]}", ["test.episodes=9", "logger=csv"]
        outcome = dkt("evaluate", model, *photos, *rest, f"hydra.run.dir={run}")
        assert outcome.status == 0, outcome.err
    assert json.loads((tmp_path / "second/results.json").read_text())["test"]["accuracy"]["mean"] > 0.9
    assert sum(embedded) == 8


def test_a_saved_architecture_cannot_name_code(published):
    saved = hubs.load("hf", str(published["hf"][0])).architecture
    saved["config"] |= {"_attn_implementation": "own/kernel", "auto_map": {"AutoModel": "own.Model"}}
    config = hubs.load("hf", "", architecture=saved).body.config
    assert config._attn_implementation == "sdpa"
    assert not hasattr(config, "auto_map")


def test_incomplete_and_pickled_weights_are_refused(published, tmp_path):
    folder = shutil.copytree(published["hf"][0], tmp_path / "model")
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    partial = {key: value for key, value in weights.items() if "cls_token" not in key}
    safetensors.torch.save_file(partial, folder / "model.safetensors")
    with pytest.raises(UserError, match=r"lack embeddings\.cls_token"):
        load_model(f"hf:{folder}")
    (folder / "model.safetensors").unlink()
    torch.save(weights, folder / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"model\.safetensors"):
        load_model(f"hf:{folder}")


def test_a_wrong_name_and_a_missing_library_are_explained(published, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="Did you mean 'resnet18'"):
        load_model("timm:resnet81")
    with pytest.raises(UserError, match="as an image model"):
        load_model(f"hf:{tmp_path}")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"\.\[pretrained\]"):
        load_model(f"hf:{tmp_path}")
