"""`dkt predict`: each query answered from its own task's support, a block at a time."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from dkt_lightning.data.tables import cells
from dkt_lightning.data.tables.table import quoted
from dkt_lightning.errors import UserError
from dkt_lightning.files import atomic
from dkt_lightning.model_file import Model
from dkt_lightning.model_header import FILE_NAME
from dkt_lightning.prediction import sheet
from dkt_lightning.prediction.destinations import Destinations
from dkt_lightning.prediction.inputs import encoding_of
from dkt_lightning.prediction.reading import Given, read_queries, read_support
from dkt_lightning.prediction.stored import open_model
from dkt_lightning.prediction.task import Answers, Support, Task, require_size

MOST_SUPPORT_IN_ALL = 50_000  # every queried task's posterior is held at once
BLOCK_VALUES, BLOCK_ROWS, BLOCK_IMAGES = 2**18, 8192, 256

log = logging.getLogger(__name__)


def predict(model_path: str, support_path: Path | None, query_path: Path, to: Destinations, trust_code: bool) -> str:
    """Write the predictions, and return a line about them."""
    model, saved = open_model(model_path, trust_code)
    if support_path is None and saved is None:
        raise UserError(f"{model_path} learns from examples. Give them with --support: class folders, or a table.")
    if support_path is not None and model.method.owns_posterior:
        raise UserError(f"{model_path} has learned from its training rows, and takes no others. Leave --support out.")
    support = None if support_path is None else read_support(support_path, model.spec)
    queries = read_queries(query_path, model.spec)
    to.protect([Path(model_path).expanduser() / name for name in (FILE_NAME, "metrics.csv")])
    for files in queries.images + (support.images if support else []):
        to.protect(files)

    codes, names = _query_tasks(model, support, queries)
    if support is None:
        assert saved is not None
        tasks = [Task(model, saved)]
    else:
        tasks = _condition(model, support, names)

    novel = 0
    with ExitStack() as stack:  # both files appear, or neither
        table = stack.enter_context(atomic(to.out))
        with table.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            sheet.write(file, [sheet.header(tasks[0])])
            for rows, answers in _blocks(tasks, codes, queries):
                sheet.write(file, sheet.rows(tasks[0], queries.names(rows), answers))
                novel += int(answers.novel.sum())
        if to.plot:
            from dkt_lightning.prediction import plot

            shown = _answer(tasks, codes, queries, np.arange(min(len(codes), plot.most_shown(tasks[0]))))
            plot.draw(plot.Scene(tasks, names, codes, support, queries, shown), stack.enter_context(atomic(to.plot)))
    flagged = f" {novel:,} of them {'is' if novel == 1 else 'are'} unlike the support." if novel else ""
    if tasks[0].answered_latent:
        flagged += " They describe the latent function f, not the target: this likelihood gives only a density."
    return f"Wrote {len(codes):,} prediction(s) to {' and '.join(map(str, to.given))}.{flagged}"


def _query_tasks(model: Model, support: Given | None, queries: Given) -> tuple[np.ndarray, list[str | None]]:
    """Each query's place among the tasks, and their names. The one task of tables that name none is None."""
    if support is not None and support.tasks is not None and queries.tasks is not None:
        codes, names = pd.factorize(queries.tasks)
        return codes, list(names)
    for one, other in ((support, queries), (queries, support)):
        if one is not None and one.tasks is not None and (count := len(set(one.tasks))) > 1:
            raise UserError(
                f"{one.path} has {count} tasks in its column '{encoding_of(model.spec).task}', and "
                f"{other.path if other else 'the saved support'} has no such column. Give both one, or remove "
                f"it from {one.path} to make them one task."
            )
    return np.zeros(len(queries.pool), np.int8), [None]


def _condition(model: Model, support: Given, names: list[str | None]) -> list[Task]:
    """Every check comes before the first image is read."""
    assert support.y is not None
    y, encoding = support.y, encoding_of(model.spec)
    groups: dict = {None: np.arange(len(y))}
    if names != [None]:
        groups = pd.Series(y[:, 0] if y.ndim > 1 else y).groupby(support.tasks).indices
    if missing := [str(name) for name in names if name not in groups]:
        raise UserError(
            f"{support.path} has no examples of the queries' task {quoted(missing, 'or', 5)} (column "
            f"'{encoding.task}'). It has {quoted(list(groups), 'and', 5)}. Add some, or remove those queries."
        )
    for name in names:
        where, own = str(support.path) if name is None else f"Task '{name}' of {support.path}", y[groups[name]]
        require_size(model, len(own), where)
        if y.ndim == 1 and len(set(own)) < 2:
            raise UserError(f"{where} has one class, '{own[0]}'. Add examples of another.")
        if y.ndim == 2 and (empty := np.isnan(own).all(0)).any():
            log.warning(f"{where} has no value of '{encoding.target_names[empty.argmax()]}', so gets the prior's.")
    if (total := sum(len(groups[name]) for name in names)) > MOST_SUPPORT_IN_ALL:
        raise UserError(
            f"The queried tasks have {total:,} examples in {support.path}, and the limit is "
            f"{MOST_SUPPORT_IN_ALL:,}. Split the queries into files of fewer tasks."
        )
    classes = np.unique(y) if y.ndim == 1 else None
    _warn_of_twins(support.path, [] if classes is None else list(classes), "classes")
    _warn_of_twins(support.path, [name for name in groups if name is not None], "tasks")
    return [Task(model, Support.of(model, support.pool, groups[name], y[groups[name]]), classes) for name in names]


def _warn_of_twins(path: Path, names: list[str], what: str) -> None:
    """Names that differ only in case or spacing are more often a slip than two things."""
    folded = {cells.fold(name): name for name in names}
    if twins := [(name, twin) for name in names if (twin := folded[cells.fold(name)]) != name]:
        log.warning(f"{path}: {quoted(twins[0], 'and')} count as different {what}.")


def _answer(tasks: list[Task], codes: np.ndarray, queries: Given, rows: np.ndarray) -> Answers:
    """For these rows of the queries, whatever their tasks."""
    answers = Answers.blank(len(rows), len(tasks[0].classes), tasks[0].classifies)
    for code in np.unique(codes[rows]):
        places = np.flatnonzero(codes[rows] == code)
        answers.fill(places, tasks[code].answer(queries.pool, rows[places], novelty=True))
    return answers


def _blocks(tasks: list[Task], codes: np.ndarray, queries: Given) -> Iterator[tuple[np.ndarray, Answers]]:
    size = min(BLOCK_IMAGES if queries.images else BLOCK_ROWS, max(1, BLOCK_VALUES // len(tasks[0].classes)))
    with tqdm(total=len(codes), desc="Predicting", unit=" queries", delay=2, leave=False, disable=None) as progress:
        for start in range(0, len(codes), size):
            rows = np.arange(start, min(start + size, len(codes)))
            yield rows, _answer(tasks, codes, queries, rows)
            progress.update(len(rows))
