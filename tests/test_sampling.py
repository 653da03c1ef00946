"""Randomness, episodes and augmentation."""

import pytest
import torch
from scipy import stats
from torchvision.transforms import functional as reference

from dkt_lightning.data.augment import Augment
from dkt_lightning.data.class_tasks import ClassTasks
from dkt_lightning.data.draws import Draws, splitmix64
from dkt_lightning.data.image_format import ImageFormat
from dkt_lightning.data.image_store import ImagePool
from dkt_lightning.data.sines import Sines
from dkt_lightning.episode import Shots
from dkt_lightning.errors import UserError

FORMAT = ImageFormat(20)


def draws(start, stop, seed=0, stream="test"):
    return Draws.of(seed, stream, torch.arange(start, stop))


def class_tasks(sizes, **arguments):
    pool = ImagePool(torch.randint(256, (sum(sizes), 23, 23, 3), dtype=torch.uint8), FORMAT)
    return ClassTasks(pool, "", {f"class {index}": size for index, size in enumerate(sizes)}, "test", **arguments)


def test_the_hash_is_splitmix64():
    assert splitmix64(torch.tensor([0x9E3779B97F4A7C15 - 2**64])).item() % 2**64 == 0xE220A8397B1DCDAF


def test_distributions():
    many = draws(0, 100_000)
    assert stats.kstest(many.uniform("a", 5).flatten(), "uniform").pvalue > 0.001
    assert stats.kstest(many.normal("a", 5).flatten(), "norm").pvalue > 0.001
    assert stats.chisquare(many.integers("a", 7, 3).flatten().bincount()).pvalue > 0.001
    first, second = many.choose("a", 2, among=4).T
    pairs = (4 * first + second).bincount()
    assert (first != second).all() and stats.chisquare(pairs[pairs > 0]).pvalue > 0.001


def test_names_streams_seeds_and_neighbours_are_uncorrelated():
    others = [draws(0, 4000, seed=1), draws(0, 4000, stream="train"), draws(1, 4001)]
    columns = [draws(0, 4000).uniform(name, 2) for name in "ab"] + [other.uniform("a", 2) for other in others]
    assert (torch.cat(columns, 1).T.corrcoef() - torch.eye(10)).abs().max() < 0.06


@pytest.mark.parametrize("tasks", [Sines(-5, 5, 0.1), class_tasks([6, 9, 7, 6])], ids=["sines", "classes"])
def test_an_episode_is_the_same_in_any_batch(tasks):
    alone, among = (tasks.sample(numbers, Shots(3, 2, 4)) for numbers in (draws(5, 6), draws(2, 9)))
    torch.testing.assert_close((alone.x[0], alone.y[0]), (among.x[3], among.y[3]))
    assert not torch.equal(among.x[3], among.x[4])


def test_sines_follow_the_protocol():
    episode = Sines(-5, 10, 0.1).sample(draws(0, 500), Shots(1, 5, 200))
    fit = torch.linalg.lstsq(basis := torch.cat([episode.x.sin(), episode.x.cos()], -1), episode.y).solution
    amplitude, phase = fit.norm(dim=1)[:, 0], torch.atan2(fit[:, 1, 0].abs(), fit[:, 0, 0])
    assert (episode.y - basis @ fit).std() == pytest.approx(0.1, rel=0.02)
    assert fit[:, 1].min() > -0.05
    for values, low, width in [(amplitude, 0.1, 4.9), (phase, 0, torch.pi), (episode.x[:, 0, 0], -5, 15)]:
        assert stats.kstest(values, "uniform", (low, width)).pvalue > 0.001


@pytest.mark.parametrize("pad", [False, True])
def test_class_episodes_have_distinct_examples_with_consistent_labels(pad):
    tasks = class_tasks([3 if pad else 6, 9, 7, 6], pad=pad)
    episodes = tasks.pick(draws(0, 100), tasks.fit(Shots(3, 2, 4)))
    seen = episodes.mask[..., 0] if pad else torch.ones_like(episodes.x, dtype=torch.bool)
    for rows, y, kept in zip(episodes.x, episodes.y, seen, strict=True):
        assert len(rows[kept].unique()) == kept.sum() == tasks.sizes[tasks.labels[rows].unique()].clamp_max(6).sum()
        assert torch.equal(tasks.labels[rows][:, None] == tasks.labels[rows], y @ y.T == 1)
    assert len(episodes.x.unique()) == len(tasks.pool)


def test_too_few_classes_or_images_are_named():
    tasks = class_tasks([6, 3, 7])
    with pytest.raises(UserError, match=r"shots\.way is 5.* 3 classes"):
        tasks.fit(Shots(5, 1, 1))
    with pytest.raises(UserError, match=r"'class 1' .* has 3 images.* needs 6.*shots\.query"):
        tasks.fit(Shots(2, 1, 5))
    assert tasks.fit(Shots(2, 1, 5), training=True) == Shots(2, 1, 2)


def test_each_image_is_embedded_once():
    tasks, embedded = class_tasks([6, 9, 7, 6]), []

    def embed(x):
        embedded.append(x.shape[1])
        return x.flatten(2)

    cached = tasks.embedded(embed)
    for numbers in (draws(0, 1), draws(1, 60), draws(60, 90)):
        assert torch.equal(cached.sample(numbers, Shots(3, 2, 4)).x, tasks.sample(numbers, Shots(3, 2, 4)).x.flatten(2))
    assert sum(embedded) == 28


@pytest.mark.parametrize("size", [28, 84])
def test_test_images_are_cropped_and_standardised_as_torchvision_does(size):
    image_format = ImageFormat(size)
    pixels = torch.randint(256, (2, image_format.stored_size, image_format.stored_size, 3), dtype=torch.uint8)
    cropped = reference.center_crop(pixels.permute(0, 3, 1, 2) / 255, size)
    expected = reference.normalize(cropped, image_format.mean, image_format.deviation)
    torch.testing.assert_close(ImagePool(pixels, image_format).fetch(torch.tensor([[0, 1]]))[0], expected)


@pytest.mark.parametrize("setting", [{"crop": 0.3}, {"jitter": 0.4}, {"warp": 0.2}, {"thicken": 1.0}])
def test_each_image_is_augmented_differently_and_repeatably(setting):
    images = torch.rand(1, 3, 23, 23).expand(6, -1, -1, -1)
    first, again = (Augment(**setting)(images, draws(0, 2), FORMAT) for _ in range(2))
    assert torch.equal(first, again) and len(first.flatten(1).unique(dim=0)) == 6
    assert first.shape == (6, 3, 20, 20) and 0 <= first.min() <= first.max() <= 1


def test_a_flip_is_the_centre_crop_or_its_mirror():
    image_format, images = ImageFormat(28), torch.rand(200, 3, 32, 32)
    flipped, centre = Augment(flip=True)(images, draws(0, 1), image_format), image_format.crop(images)
    same, mirrored = ((flipped - each).abs().amax((1, 2, 3)) < 1e-4 for each in (centre, centre.flip(-1)))
    assert (same ^ mirrored).all() and 75 < same.sum() < 125


def test_slant_and_zoom_are_the_affine_map_of_their_dice():
    image_format, images = ImageFormat(28, margin=1.0), torch.rand(5, 3, 28, 28)
    slant, zoom = draws(0, 1).uniform("pose", 5, 2, low=-1.0)[0].T
    maps = torch.tensor([[[1, 0.5 * shear, 0], [0, 1, 0]] for shear in slant]) / (0.15 * (zoom + 1)).exp().view(5, 1, 1)
    grid = torch.nn.functional.affine_grid(maps, images.shape, align_corners=False)
    expected = torch.nn.functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    torch.testing.assert_close(Augment(slant=0.5, zoom=0.3)(images, draws(0, 1), image_format), expected)


def test_jitter_equals_torchvisions():
    images = torch.rand(1, 3, 23, 23)
    brightness, contrast, colour = (1 + 0.4 * draws(0, 1).uniform("augment", 1, 16, low=-1.0)[0, 0, 13:]).tolist()
    expected = reference.adjust_contrast(reference.adjust_brightness(FORMAT.crop(images), brightness), contrast)
    found = Augment(jitter=0.4)(images, draws(0, 1), FORMAT)
    torch.testing.assert_close(found, reference.adjust_saturation(expected, colour), atol=1e-3, rtol=0)
