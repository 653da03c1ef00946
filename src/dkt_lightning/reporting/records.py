"""The comparison as one flat table for programs: unrounded, with accuracy as a fraction. For CSV and W&B."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from dkt_lightning.errors import UserError
from dkt_lightning.reporting.comparison import Benchmark
from dkt_lightning.reporting.naming import value_text, varying
from dkt_lightning.reporting.published import Published, data_difference, figure_for, published_only
from dkt_lightning.text import inert, printable

COLUMNS = (
    *("benchmark", "condition", "run", "metric", "mean", "sd_seeds", "ci95_episodes", "seeds"),
    *("delta_best", "delta_best_ci95", "trivial"),
    *("published", "published_spread", "published_source", "published_second_hand", "published_caveat"),
)


def as_frame(benchmarks: Sequence[Benchmark]) -> pd.DataFrame:
    """A line for each row and condition: `COLUMNS`, the other metrics, then the settings that vary."""
    keys = varying([row.settings for benchmark in benchmarks for row in benchmark.rows])
    frame = pd.DataFrame([line for b in benchmarks for c in b.conditions for line in _lines(b, c, keys)])
    rest = sorted((name for name in frame if name not in COLUMNS), key=lambda name: "config." in name)
    return frame.reindex(columns=[*COLUMNS, *rest]).convert_dtypes()


def _lines(benchmark: Benchmark, condition: str, keys: list[str]) -> Iterator[dict[str, Any]]:
    metric, ranked = benchmark.metric, benchmark.ranked(condition)
    where = {"benchmark": benchmark.title, "condition": condition, "metric": metric}
    for row, score in ranked:
        line = where | {"run": row.name, "mean": score.mean, "sd_seeds": score.sd}
        line |= {"ci95_episodes": score.ci95, "seeds": len(score.seeds)}
        if paired := row.minus(ranked[0][0], condition, metric):
            line |= {"delta_best": paired.mean, "delta_best_ci95": paired.ci95}
        for other in row.metrics(condition):
            if other != metric and (found := row.score(condition, other)):
                line["trivial" if other == f"{metric}_trivial" else other] = found.mean
        line |= {"train_episodes": row.fact("train.episodes"), "train_seconds": row.fact("train.seconds")}
        line |= {f"config.{key}": row.settings.get(key) for key in keys}
        yield line | _citation(figure_for(row, condition), benchmark)
    for figure in published_only(benchmark, condition):
        yield where | {"run": figure.name} | _citation(figure, benchmark)


def _citation(figure: Published | None, benchmark: Benchmark) -> dict[str, Any]:
    if not figure:
        return {}
    return {
        "published": figure.mean,
        "published_spread": figure.spread,
        "published_source": figure.source,
        "published_second_hand": figure.second_hand,
        "published_caveat": data_difference(benchmark),
    }


def as_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        return inert(printable(value)) if isinstance(value, str) else value

    return frame.astype(object).map(cell).rename(columns=cell).to_csv(index=False, lineterminator="\n")


def log_to_wandb(frame: pd.DataFrame, out: Path, mode: Literal["online", "offline"]) -> None:
    """Log the table `comparison` in a run of its own, whose files all lie under `out`."""
    before = dict(os.environ)
    # W&B stages a table outside the run's directory, and takes these two places only from the environment.
    os.environ.update(WANDB_DATA_DIR=str(out.resolve() / "wandb"), WANDB_CACHE_DIR=str(out.resolve() / "wandb"))
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    try:
        if mode == "online" and not wandb.login(prompt=False, verify=False):
            raise UserError("--wandb online needs a key: run `wandb login`, or use --wandb offline.")
        settings = wandb.Settings(silent=mode == "offline", console="off", x_disable_stats=True)
        project = os.environ.get("WANDB_PROJECT", "dkt_lightning")
        with wandb.init(project=project, job_type="report", dir=out, mode=mode, settings=settings) as run:
            run.log({"comparison": wandb.Table(columns=list(frame), data=_one_type_a_column(frame))})
    except wandb.Error as error:
        raise UserError(f"The report is in '{out}', but W&B refused it: {error} Try --wandb offline.") from error
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def _one_type_a_column(frame: pd.DataFrame) -> list[list[Any]]:
    """W&B refuses a column of mixed types, as a setting that is `auto` here and 4 there makes."""
    texts = frame.select_dtypes(exclude="number").map(value_text, na_action="ignore")
    cells = frame.assign(**texts).astype(object)
    return cells.where(frame.notna(), None).to_numpy().tolist()
