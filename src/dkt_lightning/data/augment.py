"""Training augmentation as a few tensor operations on a whole batch, with separate randomness for each image."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from dkt_lightning.data.draws import Draws
from dkt_lightning.data.image_format import ImageFormat
from dkt_lightning.errors import UserError

Images = Float[Tensor, "N channels H W"]
Crops = Float[Tensor, "N channels size size"]
Dice = Float[Tensor, "N _"]  # uniform in (-1, 1)


@dataclass(frozen=True)
class Augment:
    """Every default does nothing."""

    crop: float | None = None  # a random resized crop of at least this share of the area, not the centre
    flip: bool = False  # mirror half of the images
    jitter: float = 0.0  # brightness, contrast and colour factors within 1 +- jitter
    warp: float = 0.0  # rotation in radians, shear, log-scale and shift in half-widths, each within +- warp
    thicken: float = 0.0  # the share of images whose dark strokes grow, by up to a pixel on each side
    slant: float = 0.0  # a further shear, within +- slant
    zoom: float = 0.0  # enlarge by a factor of up to exp(zoom)

    def __post_init__(self) -> None:
        for key in ("crop", "jitter", "warp", "thicken", "slant", "zoom"):
            if not 0 <= (getattr(self, key) or 0) <= 1:
                raise UserError(f"dataset.augment.{key} must be from 0 to 1, not {getattr(self, key)}.")

    def __call__(self, images: Images, draws: Draws, image_format: ImageFormat) -> Crops:
        """Stored images in [0, 1], equally many for each of the draws' episodes, to network-sized ones."""
        dice = _roll(draws, "augment", len(images), 16)
        if self.thicken:
            images = self._thicken(images, dice[:, :2])
        if self.crop is not None or self.flip or self.warp or self.slant or self.zoom:
            images = self._resample(images, dice[:, 2:13], draws, image_format)
        else:
            images = image_format.crop(images)
        return self._jitter(images, dice[:, 13:]) if self.jitter else images

    def _thicken(self, images: Images, dice: Dice) -> Images:
        chance, amount = ((dice + 1) / 2).T[..., None, None, None]
        darkest_neighbour = -functional.max_pool2d(-images, 3, stride=1, padding=1)
        return images.lerp(darkest_neighbour, amount * (chance < self.thicken))

    def _resample(self, images: Images, dice: Dice, draws: Draws, image_format: ImageFormat) -> Crops:
        """All changes of geometry are one affine map, so each pixel is interpolated once."""
        area, aspect, across, down, mirror, *warps = dice.T[..., None, None]
        size = image_format.size
        steps = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=images.device)
        x, y = steps.expand(len(images), size, size), steps.unsqueeze(1).expand(len(images), size, size)
        if self.flip:
            x = x * mirror.sign()
        if self.slant or self.zoom:
            slant, zoom = _roll(draws, "pose", len(images), 2).T[..., None, None]
            shrink = (-self.zoom * (zoom + 1) / 2).exp()
            x, y = (x + self.slant * slant * y) * shrink, y * shrink
        if self.warp:
            angle, shear, wider, taller, right, lower = (self.warp * die for die in warps)
            x, y = (x + shear * y) * wider.exp(), y * taller.exp()
            x, y = x * angle.cos() - y * angle.sin() + right, x * angle.sin() + y * angle.cos() + lower
        if self.crop is None:
            x, y = x * (size / image_format.stored_size), y * (size / image_format.stored_size)
        else:
            area, aspect = self.crop + (1 - self.crop) * (area + 1) / 2, (aspect * math.log(4 / 3)).exp()
            width, height = (area * aspect).sqrt().clamp_max(1), (area / aspect).sqrt().clamp_max(1)
            x, y = x * width + across * (1 - width), y * height + down * (1 - height)
        return functional.grid_sample(images, torch.stack([x, y], -1), padding_mode="border", align_corners=False)

    def _jitter(self, images: Images, dice: Dice) -> Images:
        brightness, contrast, colour = (1 + self.jitter * dice).T[..., None, None, None]
        images = (images * brightness).clamp_(0, 1)
        images = _grey(images).mean((2, 3), keepdim=True).lerp(images, contrast).clamp_(0, 1)
        return _grey(images).lerp(images, colour).clamp_(0, 1)


def _roll(draws: Draws, name: str, images: int, count: int) -> Dice:
    return draws.uniform(name, images // len(draws.keys), count, low=-1.0).flatten(0, 1)


def _grey(images: Images) -> Float[Tensor, "N 1 H W"]:
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, 1)
    return 0.299 * red + 0.587 * green + 0.114 * blue
