"""From a table's columns to a model's inputs and targets, and from its predictions back to their units."""

import logging
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from dkt_lightning.data.image_format import ImageFormat
from dkt_lightning.data.image_store import ImagePool, decode_images
from dkt_lightning.data.source import Pool
from dkt_lightning.data.tables.columns import (
    Category,
    Number,
    Picture,
    fit_input,
    fit_target,
    holds_classes,
    holds_counts,
)
from dkt_lightning.data.tables.pools import ColumnPool, JointPool
from dkt_lightning.data.tables.table import Table, quoted
from dkt_lightning.episode import Inputs, Kind, TaskSpec, map_inputs
from dkt_lightning.errors import UserError

KindOption = Literal["auto", "regression", "classification"]
ValuesOption = Literal["any", "counts", "binary"]
MOST_FEATURES = 2_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Encoding:
    """Learned from training rows. It finds columns by name, and ignores those that it does not know.

    Inputs are a vector of the `columns`, or the one image, or else a dict of "columns", "image_0", ...
    """

    kind: Kind
    columns: list[Number | Category]
    pictures: list[Picture]
    outputs: list[Number]  # of a class label, only the name counts
    classes: list[str] = field(default_factory=list)  # those of training; a new task may have any
    task: str | None = None
    image: ImageFormat | None = None
    counts: bool = False  # the targets were found to be counts, and so are not standardised
    values: ValuesOption = "any"  # what the likelihood allows a numeric target to be

    @staticmethod
    def fit(
        inputs: Table,
        targets: Table,
        kind: KindOption = "auto",
        *,
        task: str | None = None,
        categorical: Collection[str] = (),
        image_size: int = 32,
        scale_targets: bool | None = True,
        values: ValuesOption = "any",
    ) -> "Encoding":
        """Learn from every column of `inputs` and of `targets`. `task` is only remembered.

        With `scale_targets` None, targets are standardised unless they look like counts.
        """
        fitted = [fit_input(inputs, name, name in categorical) for name in inputs.names]
        columns = [column for column in fitted if isinstance(column, Number | Category)]
        pictures = [column for column in fitted if isinstance(column, Picture)]
        if not columns and not pictures:
            raise UserError(f"{inputs.source} has no column left to predict from. Add one, or exclude fewer.")
        if (width := sum(column.width for column in columns)) > MOST_FEATURES:
            raise UserError(
                f"{inputs.source} makes {width:,} features, and the limit is {MOST_FEATURES:,}. "
                "List some in dataset.exclude."
            )
        image = ImageFormat(image_size, margin=1.0) if pictures else None

        if kind_of(targets, kind) == "classification":
            classes = sorted(set(targets.labels(targets.names[0])))
            return Encoding("classification", columns, pictures, [Number(targets.names[0])], classes, task, image)
        counts = scale_targets is None and all(holds_counts(targets, name) for name in targets.names)
        if counts:
            log.info(f"Treating {quoted(targets.names, 'and')} as counts. If that is wrong, use likelihood=gaussian.")
        scaled = not counts if scale_targets is None else scale_targets
        outputs = [fit_target(targets, name, scaled) for name in targets.names]
        return Encoding(
            "regression", columns, pictures, outputs, [], task, image, counts, "counts" if counts else values
        )

    @property
    def input_names(self) -> list[str]:
        return [column.name for column in self.columns] + [picture.name for picture in self.pictures]

    @property
    def target_names(self) -> list[str]:
        return [output.name for output in self.outputs]

    @property
    def names(self) -> list[str]:
        """Every column that it knows: what to tell `read_table` to expect."""
        return [*self.input_names, *self.target_names, *([self.task] if self.task else [])]

    def pool(self, table: Table) -> Pool:
        """The rows' inputs, to be fetched a few at a time."""
        pools: dict[str, Pool] = {}
        if self.columns:
            features = np.concatenate([column.encode(table) for column in self.columns], 1, dtype=np.float32)
            pools["columns"] = ColumnPool(torch.from_numpy(features))
        for place, picture in enumerate(self.pictures):
            assert self.image is not None
            pools[f"image_{place}"] = ImagePool(decode_images(picture.paths(table), self.image), self.image)
        return JointPool(pools) if len(pools) > 1 else next(iter(pools.values()))

    def inputs(self, table: Table) -> Inputs:
        """All the rows' inputs at once, `(N ...)`."""
        return map_inputs(lambda x: x[0], self.pool(table).fetch(torch.arange(len(table)).unsqueeze(0)))

    def targets(self, table: Table) -> tuple[Float[Tensor, "N C"], Bool[Tensor, "N C"]]:
        """Standardised numeric targets, zero where they are missing, and the mask of those observed."""
        self.check_targets(table)
        values = torch.from_numpy(np.stack([output.standardise(table) for output in self.outputs], 1))
        return values.nan_to_num(0.0).float(), ~values.isnan()

    def check_targets(self, table: Table) -> None:
        """Refuse the first numeric target that the likelihood gives no probability."""
        for name in self.target_names if self.values != "any" else ():
            y = np.nan_to_num(table.numbers(name))
            wrong, allowed = (y < 0) | (y % 1 != 0), "a count (a whole number, 0 or more), as likelihood=poisson"
            if self.values == "binary":
                wrong, allowed = (y != 0) & (y != 1), "0 or 1, as likelihood=bernoulli"
            table.refuse(name, wrong, f"is not {allowed} needs. Correct it, or train with another likelihood")

    def labels(self, table: Table) -> np.ndarray:
        """The class label of each row, as text."""
        return table.labels(self.outputs[0].name)

    def restore(self, values: Float[Tensor, "*points C"]) -> Float[Tensor, "*points C"]:
        """Predicted means or quantiles in the targets' units, in float64."""
        spread = self.restore_deviation(values)
        return spread + spread.new_tensor([output.mean for output in self.outputs])

    def restore_deviation(self, deviation: Float[Tensor, "*points C"]) -> Float[Tensor, "*points C"]:
        """Predicted deviations in the targets' units, in float64."""
        deviation = deviation.double()
        return deviation * deviation.new_tensor([output.deviation for output in self.outputs])

    def spec(self) -> TaskSpec:
        """The tasks' description, with this encoding in it as JSON."""
        shapes: dict[str, tuple[int, ...]] = {}
        stored = {key: value for key, value in asdict(self).items() if key not in ("kind", "image")}
        preprocessing: dict[str, Any] = {"table": stored}
        if self.columns:
            shapes["columns"] = (sum(column.width for column in self.columns),)
        if self.image is not None:
            shapes |= {f"image_{place}": self.image.shape for place in range(len(self.pictures))}
            preprocessing["image"] = self.image.to_json()
        if self.kind == "regression":
            preprocessing["target_scale"] = [output.deviation for output in self.outputs]
        shape = shapes if len(shapes) > 1 else next(iter(shapes.values()))
        return TaskSpec(self.kind, shape, len(self.classes or self.outputs), preprocessing)

    @staticmethod
    def of(spec: TaskSpec) -> "Encoding":
        """The encoding that a model was trained with."""
        if "table" not in spec.preprocessing:
            raise UserError("This model was not trained on a table. Give it data like that of its training.")
        stored = spec.preprocessing["table"]
        return Encoding(
            spec.kind,
            [Category(**column) if "levels" in column else Number(**column) for column in stored["columns"]],
            [Picture(**picture) for picture in stored["pictures"]],
            [Number(**output) for output in stored["outputs"]],
            stored["classes"],
            stored["task"],
            ImageFormat.of(spec) if stored["pictures"] else None,
            stored.get("counts", False),
            stored.get("values", "any"),
        )


def kind_of(targets: Table, kind: KindOption = "auto") -> Kind:
    """Several targets are numbers. One alone may be class labels."""
    several = len(targets.names) > 1
    if kind == "auto":
        return "classification" if not several and holds_classes(targets, targets.names[0]) else "regression"
    if kind == "classification" and several:
        raise UserError(f"Classification takes one target, not {quoted(targets.names, 'and')}. Choose one.")
    return kind
