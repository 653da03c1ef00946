"""How one column becomes numbers, and which of those ways suits it. It imports no torch."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dkt_lightning.data.image_files import SUFFIXES
from dkt_lightning.data.tables import cells
from dkt_lightning.data.tables.table import Table, quoted
from dkt_lightning.errors import UserError

MOST_LEVELS = 100
TYPICAL_COUNT = 20
FARTHEST = 1e6  # deviations from the mean, so that a network's float32 cannot overflow

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Number:
    """(value - mean) / deviation, in float64, so that a large offset costs no precision.

    An empty input takes the mean. If training saw any, a second feature flags them.
    """

    name: str
    mean: float = 0.0
    deviation: float = 1.0
    flag: bool = False
    date: bool = False

    @staticmethod
    def fit(name: str, values: np.ndarray, date: bool = False) -> "Number":
        seen = values[~np.isnan(values)]
        size = float(np.abs(seen).max()) or 1.0  # divided out first, so that no square overflows
        mean, deviation = float((seen / size).mean()), float((seen / size).std())
        constant = deviation < 1e-15
        return Number(name, mean * size, size if constant else deviation * size, len(seen) < len(values), date)

    @property
    def width(self) -> int:
        return 1 + self.flag

    def standardise(self, table: Table) -> np.ndarray:
        """NaN where a cell is empty."""
        return ((table.days if self.date else table.numbers)(self.name) - self.mean) / self.deviation

    def encode(self, table: Table) -> np.ndarray:
        values = self.standardise(table)
        features = [np.nan_to_num(values).clip(-FARTHEST, FARTHEST), np.isnan(values)]
        return np.stack(features[: self.width], 1)


@dataclass(frozen=True)
class Category:
    """One indicator a level. An empty cell is a level too, and one unseen in training has no indicator."""

    name: str
    levels: list[str]

    @staticmethod
    def fit(name: str, text: pd.Series) -> "Category":
        counts = text.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        return Category(name, sorted(counts.index[:MOST_LEVELS]))

    @property
    def width(self) -> int:
        return len(self.levels)

    def encode(self, table: Table) -> np.ndarray:
        codes, values = pd.factorize(table.text(self.name))
        exact = {level: place for place, level in enumerate(self.levels)}
        folded = {cells.fold(level): place for level, place in exact.items()}
        places = np.array([exact.get(value, folded.get(cells.fold(value), -1)) for value in values], int)
        if unseen := [value for value in values[places < 0] if value]:
            log.warning(
                f"{table.source}, column '{self.name}': {quoted(unseen, 'and', 3)} had no place among the "
                "levels learned in training, and will count as none of them."
            )
        return places[codes, None] == np.arange(self.width)


@dataclass(frozen=True)
class Picture:
    """Paths of image files, from the table's folder."""

    name: str

    def paths(self, table: Table) -> list[Path]:
        paths = [table.folder / text.replace("\\", "/") for text in table.labels(self.name)]
        absent = np.array([not path.is_file() for path in paths])
        table.refuse(self.name, absent, f"is not a file. Paths start from {table.folder.absolute()}")
        return paths


def fit_input(table: Table, name: str, categorical: bool = False) -> Number | Category | Picture | None:
    """A column is of the kind that half its filled cells are, and the rest must then follow.

    It is None, with a warning, if it cannot be an input.
    """
    column = table.frame[name]
    numeric = pd.api.types.is_numeric_dtype(column)
    if (column.isna() if numeric else cells.plain(table.text(name)) == "").all():
        log.warning(f"{table.source}: column '{name}' has no values to learn from, and is left out.")
        return None
    if categorical or column.dtype == "category":
        return Category.fit(name, table.text(name))
    if holds_numbers(table, name):
        advice = ". If the column holds categories, list it in dataset.categorical"
        return Number.fit(name, table.numbers(name, advice))
    text = cells.plain(column)
    filled = text[text != ""]
    if _mostly(filled.str.fullmatch(f"(?:{cells.ISO_DATE}|{cells.OTHER_DATE})")):
        return Number.fit(name, table.days(name, ", or list the column in dataset.exclude"), date=True)
    if _mostly(filled.str.endswith(tuple(SUFFIXES))):
        return Picture(name)
    if filled.nunique() > 10 and _mostly(filled.str.fullmatch(cells.QUANTITY)) and not _has_codes(filled):
        table.numbers(name, ". Remove units and signs such as % or $, or list it in dataset.categorical")
    if len(filled) >= 20 and filled.nunique() > 0.9 * len(filled):
        log.warning(f"{table.source}: column '{name}' names rows, since it hardly repeats, and is left out.")
        return None
    return Category.fit(name, column)


def fit_target(table: Table, name: str, scaled: bool) -> Number:
    """A numeric target, standardised or as it is."""
    numbers = table.numbers(name)
    if not len(seen := numbers[~np.isnan(numbers)]):
        raise UserError(f"{table.source}: the target '{name}' has no values to train on. Fill some in.")
    return Number.fit(name, seen) if scaled else Number(name)


def holds_numbers(table: Table, name: str) -> bool:
    """Whether half or more of the filled cells are numbers. Codes such as 007 are not."""
    column = table.frame[table.find(name)]
    if not isinstance(column.dtype, pd.StringDtype):
        return column.dtype != "category"
    text = cells.plain(column)
    filled = text[text != ""]
    return _mostly(cells.is_number(filled)) and not _has_codes(filled)


def holds_classes(table: Table, name: str) -> bool:
    """Whether a target is words, codes, or just two whole numbers. Amounts such as 3.5 kg are refused."""
    if not holds_numbers(table, name):
        text = cells.plain(table.text(name))
        amounts = text.str.fullmatch(cells.QUANTITY) & text.str.contains("[%$€£¥]|[0-9][.,: ]")
        if text.nunique() <= 10 or not _mostly(amounts[text != ""]):
            return True
    advice = ". If the column holds class labels, set dataset.kind=classification"
    values = np.unique(table.numbers(name, advice))
    return len(values) == 2 and bool((values % 1 == 0).all())


def holds_counts(table: Table, name: str) -> bool:
    """Whether a target is whole numbers that start at 0, mostly small. Prices, ages and marks out of 100 are not."""
    values = table.numbers(name)
    seen = values[~np.isnan(values)]
    whole = len(seen) and (seen % 1 == 0).all()
    return bool(whole and seen.min() == 0 and seen.max() > 1 and np.median(seen) <= TYPICAL_COUNT)


def _mostly(cells_that_fit: pd.Series) -> bool:
    return bool(len(cells_that_fit) and cells_that_fit.mean() >= 0.5)


def _has_codes(text: pd.Series) -> bool:
    """One 07 among measurements is a slip. Codes have no fractions, and a tenth or more start with zero."""
    return bool(text.str.fullmatch(cells.CODE).mean() >= 0.1 and not text.str.contains("[0-9][.,][0-9]").any())
