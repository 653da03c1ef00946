"""Named columns that know where each cell came from, so that a message can point at it."""

import difflib
import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dkt_lightning.data.tables import cells
from dkt_lightning.errors import UserError

EPOCH = pd.Timestamp("1970-01-01", tz="UTC")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Table:
    """A column holds numbers, or text that stays text until it is asked for as something else."""

    frame: pd.DataFrame  # indexed by row number: a text file's line, or a sheet's row
    source: str  # what messages call it
    folder: Path = Path()  # where its image paths start
    mark: cells.Mark | None = "."  # the decimal mark of a column that does not show its own

    @staticmethod
    def of(data: Any, source: str = "the table", names: Sequence[str] | None = None) -> "Table":
        """A data frame, a series or an array. Rows count from 0, and so do columns that have no `names`."""
        frame = pd.DataFrame(data).reset_index(drop=True)
        labels = [cells.as_text(name) for name in (frame.columns if names is None else names)]
        if len(labels) != frame.shape[1]:
            raise UserError(f"{source} has {frame.shape[1]} columns, and should have {len(labels)}.")
        require_distinct(labels, source)
        if odd := [name for name, dtype in zip(labels, frame.dtypes, strict=True) if dtype.kind == "c"]:
            raise UserError(f"{source}, column '{odd[0]}': split complex numbers into two real columns.")
        columns = {name: _typed(frame.iloc[:, place]) for place, name in enumerate(labels)}
        return Table(pd.DataFrame(columns, index=frame.index), source)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    @property
    def rows(self) -> np.ndarray:
        """Each row's number in its file."""
        return self.frame.index.to_numpy()

    def take(self, rows: np.ndarray | slice) -> "Table":
        """The rows at these positions, or under this mask."""
        return replace(self, frame=self.frame.iloc[rows])

    def select(self, names: Sequence[str]) -> "Table":
        return replace(self, frame=self.frame[[self.find(name) for name in names]])

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def find(self, name: str, key: str | None = None) -> str:
        """The column of this name, give or take case and spaces. `key` is the setting that named it."""
        found = self._matches(name)
        if len(found) == 1:
            return found[0]
        if found:
            raise UserError(f"In {self.source}, '{name}' could be {quoted(found)}. Rename one of them.")
        folded = {cells.fold(column): column for column in self.names}
        near = [folded[match] for match in difflib.get_close_matches(cells.fold(name), folded, cutoff=0.7)]
        advice = f"Did you mean {quoted(near)}?" if near else f"Its columns are {quoted(self.names, 'and')}."
        if key is None:
            raise UserError(f"{self.source} has no column '{name}', which the model needs. {advice}")
        if odd := [column for column in near or self.names if not re.fullmatch(r"[\w.-]+", column, re.ASCII)]:
            advice += f" An odd name needs Hydra's quotes inside the shell's: \"{key}='{odd[0]}'\"."
        raise UserError(f"{key}: {self.source} has no column '{name}'. {advice}")

    def text(self, name: str) -> pd.Series:
        """A column as text, which is empty where a cell is."""
        column = self.frame[self.find(name)]
        return column if isinstance(column.dtype, pd.StringDtype) else _text(column)

    def labels(self, name: str) -> np.ndarray:
        """A column that names each row's task, class or image, and so has no empty cell."""
        text = self.text(name)
        self.refuse(name, text == "", "is empty. Fill it in, or remove the row")
        return text.to_numpy(object)

    def numbers(self, name: str, advice: str = "") -> np.ndarray:
        """A column in float64, with NaN where a cell is empty. `advice` is a further cure for a word."""
        column = self.frame[self.find(name)]
        if pd.api.types.is_numeric_dtype(column):
            values = column.to_numpy(np.float64, na_value=np.nan)
        else:
            values = self._parse(name, advice)
        self.refuse(name, np.isinf(values), "is infinite. Correct it, or empty the cell")
        return values

    def days(self, name: str, advice: str = "") -> np.ndarray:
        """A column of dates as days since 1970, with NaN where a cell is empty."""
        text = cells.plain(self.text(name))
        iso = text.where(text.str.fullmatch(cells.ISO_DATE)).str.upper().str.replace("/", "-")
        dates = pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce")
        unread = dates.isna() & (text != "")
        self.refuse(name, unread, f"is not a date written as 2024-01-31. Write it so{advice}")
        return ((dates - EPOCH) / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)

    def refuse(self, name: str, wrong: pd.Series | np.ndarray, complaint: str) -> None:
        """Stop at the first cell of a column that is `wrong`, if there is one."""
        places = np.flatnonzero(np.asarray(wrong, bool))
        if len(places):
            value = self.text(name).iloc[places[0]]
            cell = repr(value[:80]) if value else "the cell"
            more = f" The column has {len(places) - 1} more like it." if len(places) > 1 else ""
            where = f"{self.source}, row {self.rows[places[0]]}, column '{self.find(name)}'"
            raise UserError(f"{where}: {cell} {complaint}.{more}")

    def report_left_out(self, lost: np.ndarray, reason: str) -> None:
        """Warn of the rows under this mask, if there are any."""
        if len(rows := self.rows[lost]):
            some = ", ".join(map(str, rows[:5])) + ", ..." * (len(rows) > 5)
            log.warning(f"{self.source}: left out {len(rows)} row(s) {reason} (row {some}).")

    def _matches(self, name: str) -> list[str]:
        if name in self.frame.columns:
            return [name]
        return [column for column in self.names if cells.fold(column) == cells.fold(name)]

    def _parse(self, name: str, advice: str) -> np.ndarray:
        text = cells.plain(self.text(name))
        word = (text != "") & ~cells.is_number(text)
        self.refuse(name, word, f"is not a number. Correct it, or empty the cell{advice}")
        self.refuse(name, text.str.fullmatch(cells.INFINITY), "is infinite. Correct it, or empty the cell")

        points, commas = cells.only_with(".", text), cells.only_with(",", text)
        mark: cells.Mark | None = "," if commas.sum() > points.sum() else "." if points.any() else self.mark
        mixed = "has another decimal mark than the rest of its column. Use one throughout"
        self.refuse(name, points if mark == "," else commas, mixed)

        # 1,234 is read as thousands only beside a cell such as 1,234.5 or 1,234,567, which is plainly so.
        grouped = text.str.contains("[.,]" if mark is None else f"[{cells.other(mark)}]")
        if not (grouped & (points | commas)).any():
            unclear = "could be a decimal or thousands. Write 1234 for thousands, or 1.2340 for a decimal"
            self.refuse(name, grouped, unclear)
        return cells.to_numbers(text, mark or ".")


def quoted(names: Sequence[str], last: str = "or", most: int = 30) -> str:
    """'a', 'b' or 'c'."""
    words = [f"'{name}'" for name in names[:most]] + [f"{len(names) - most} more"] * (len(names) > most)
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def require_distinct(names: Sequence[str], source: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{source} has more than one column named '{repeated[0]}'. Rename or remove one.")


def _text(column: pd.Series) -> pd.Series:
    return pd.Series([cells.as_text(value) for value in column.astype(object)], column.index, dtype="string")


def _typed(column: pd.Series) -> pd.Series:
    """Real numbers as they are, durations in seconds, and all else as text. A categorical stays one."""
    if column.dtype.kind in "iuf":
        return column
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    return _text(column).astype("category") if column.dtype == "category" else _text(column)
