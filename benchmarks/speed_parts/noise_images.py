"""Noise in the sizes of Omniglot to EMNIST (28 px) and mini-ImageNet (84 px), so that timing needs no data."""

from functools import partial

import torch

from dkt_lightning.data.augment import Augment
from dkt_lightning.data.class_tasks import ClassTasks
from dkt_lightning.data.image_format import ImageFormat
from dkt_lightning.data.image_store import ImagePool
from dkt_lightning.data.source import TaskSource
from dkt_lightning.episode import TaskSpec

CHANNELS = {28: 1, 84: 3}
AUGMENT = {28: None, 84: Augment(crop=0.08, flip=True, jitter=0.4)}
SPLITS = {  # classes, and images a class
    28: {"train": (1597, 20), "val": (31, 200), "test": (31, 200)},
    84: {"train": (64, 600), "val": (16, 600), "test": (20, 600)},
}


def noise_images(image_size=28, sizes=None):
    """`sizes` is the classes and the images a class of every split, for episodes that the real ones cannot fill."""
    image_format = ImageFormat(image_size, CHANNELS[image_size])

    def load(split):
        classes, count = sizes or SPLITS[image_size][split]
        shape = (classes * count, image_format.stored_size, image_format.stored_size, image_format.channels)
        pixels = torch.randint(256, shape, dtype=torch.uint8)
        pool = ImagePool(pixels, image_format, AUGMENT[image_size] if split == "train" else None)
        return ClassTasks(pool, "noise", {str(name): count for name in range(classes)}, split)

    spec = TaskSpec("classification", image_format.shape, 5, {"image": image_format.to_json()})
    return TaskSource(spec, {split: partial(load, split) for split in SPLITS[image_size]})
