"""What every backbone offers."""

from collections.abc import Sequence

from torch import nn

from dkt_lightning.episode import InputShape
from dkt_lightning.errors import UserError


class Backbone(nn.Module):
    """Maps inputs `(N ...)` to features `(N out_features)`. It is built from the shape of one input."""

    out_features: int


def require_widths(hidden: Sequence[int]) -> None:
    if not hidden or min(hidden) < 1:
        raise UserError(f"backbone.hidden needs widths above 0, such as [40,40], not {list(hidden)}.")


def image_shape(input_shape: InputShape, smallest: int = 1) -> tuple[int, int, int]:
    """Channels, height and width, for a backbone that takes only images of `smallest` pixels or more."""
    if isinstance(input_shape, dict) or len(input_shape) != 3:
        raise UserError(
            f"This backbone takes images, and the dataset's inputs have shape {input_shape}. "
            f"Use backbone={'columns' if isinstance(input_shape, dict) else 'mlp'}."
        )
    if min(input_shape[1:]) < smallest:
        raise UserError(
            f"This backbone needs images of {smallest} px or more, and these have {min(input_shape[1:])}. "
            "Raise dataset.image_size, or choose another backbone."
        )
    return input_shape
