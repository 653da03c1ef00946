"""The support and the queries of `dkt predict`, from folders, images and tables."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dkt_lightning.data import image_files
from dkt_lightning.data.source import Pool
from dkt_lightning.data.tables.columns import Picture
from dkt_lightning.data.tables.encoding import Encoding
from dkt_lightning.data.tables.reader import read_table
from dkt_lightning.data.tables.table import Table, quoted
from dkt_lightning.episode import TaskSpec
from dkt_lightning.errors import UserError
from dkt_lightning.prediction.inputs import FilePool, encoding_of, pool_of, takes_images

ID = "id"
LABELS = ("label", "class", "target", "y")  # among several columns, the one that an image model predicts


@dataclass(frozen=True)
class Given:
    """The examples in one file or folder."""

    path: Path
    pool: Pool
    table: Table | None = None
    ids: np.ndarray | None = None  # of queries; None numbers them from 1
    y: np.ndarray | None = None  # of a support
    tasks: np.ndarray | None = None

    def names(self, rows: np.ndarray) -> list[str]:
        return [str(name) for name in (rows + 1 if self.ids is None else self.ids[rows])]

    @property
    def images(self) -> list[list[Path]]:
        """The files of each image column."""
        pools = getattr(self.pool, "pools", {"": self.pool}).values()
        return [pool.paths for pool in pools if isinstance(pool, FilePool)]


def read_support(path: Path, spec: TaskSpec) -> Given:
    """A folder of class folders, or a table with the model's inputs and targets."""
    encoding = encoding_of(spec)
    if _is_image(path, encoding):
        raise UserError(f"--support {path} is one image. Give a folder that holds a folder for each class, or a table.")
    if path.is_dir():
        if spec.kind == "regression" or not takes_images(encoding):
            columns = quoted([*encoding.input_names, *encoding.target_names], "and")
            raise UserError(f"--support {path} is a folder, and this model needs a table with the columns {columns}.")
        classes = image_files.class_images(path)
        labels = np.array([name for name, files in classes.items() for _ in files], object)
        return Given(path, pool_of([file for files in classes.values() for file in files], spec, encoding), y=labels)

    table, encoding = _read(path, spec, encoding)
    if "table" not in spec.preprocessing and encoding.pictures and len(encoding.outputs) == 1:
        encoding = replace(encoding, outputs=[replace(encoding.outputs[0], name=_target_column(table, encoding))])
    if spec.kind == "classification":
        y = encoding.labels(table)
    else:
        encoding.check_targets(table)
        y = np.stack([table.numbers(name) for name in encoding.target_names], 1)
        if (empty := np.isnan(y).all(1)).all():
            raise UserError(f"{path} has no values of {quoted(encoding.target_names)}. Fill some in.")
        if empty.any():
            table.report_left_out(empty, "with no target")
            table, y = table.take(~empty), y[~empty]
    return Given(path, pool_of(table, spec, encoding), table, y=y, tasks=_tasks(table, encoding))


def read_queries(path: Path, spec: TaskSpec) -> Given:
    """An image, a folder of them, or a table. A row's id is its `id` cell, or else its image, or else its number."""
    encoding = encoding_of(spec)
    if path.is_dir() or _is_image(path, encoding):
        if not takes_images(encoding):
            raise UserError(f"--query {path} should be a table with the columns {quoted(encoding.input_names, 'and')}.")
        files, root = (image_files.list_images(path), path) if path.is_dir() else ([path], path.parent)
        if not files:
            raise UserError(f"The folder {path} has no images. Give a folder of images, an image or a table.")
        ids = np.array([file.relative_to(root).as_posix() for file in files], object)
        return Given(path, pool_of(files, spec, encoding), ids=ids)

    table, encoding = _read(path, spec, encoding)
    pool = pool_of(table, spec, encoding)
    named = [ID] * table.has(ID) + [picture.name for picture in encoding.pictures]
    return Given(
        path, pool, table, table.text(named[0]).to_numpy(object) if named else None, tasks=_tasks(table, encoding)
    )


def _is_image(path: Path, encoding: Encoding) -> bool:
    suffix = path.suffix.lower()
    by_name = suffix in image_files.SUFFIXES | image_files.UNREADABLE or (not suffix and takes_images(encoding))
    return by_name and not path.is_dir()


def _read(path: Path, spec: TaskSpec, encoding: Encoding) -> tuple[Table, Encoding]:
    """The table, and the encoding with the name of its image column if the model has no name for that."""
    if "table" in spec.preprocessing or not encoding.pictures:
        return read_table(path, encoding.names), encoding
    table = read_table(path, [*encoding.names, *LABELS, "path", "file", "filename"])
    suffixes = tuple(image_files.SUFFIXES | image_files.UNREADABLE)
    found = [name for name in table.names if table.text(name).str.lower().str.endswith(suffixes).mean() >= 0.5]
    if table.has("image") or len(found) == 1:
        return table, replace(encoding, pictures=[Picture(table.find("image") if table.has("image") else found[0])])
    raise UserError(
        f"{path} needs one column of image paths, and has {quoted(found or table.names, 'and')}. Name it 'image'."
    )


def _target_column(table: Table, encoding: Encoding) -> str:
    known = {table.find(name) for name in (*encoding.input_names, ID, encoding.task or ID) if table.has(name)}
    others = [name for name in table.names if name not in known]
    if named := [name for name in (*encoding.target_names, *LABELS) if table.has(name)]:
        return named[0]
    if len(others) != 1:
        raise UserError(
            f"{table.source} needs one column to predict beside its images, and has {quoted(table.names, 'and')}. "
            f"Name it '{encoding.target_names[0]}'."
        )
    return others[0]


def _tasks(table: Table, encoding: Encoding) -> np.ndarray | None:
    return table.labels(encoding.task) if encoding.task and table.has(encoding.task) else None
