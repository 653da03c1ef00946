"""Rows gathered into benchmarks: those that face the same problem."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dkt_lightning.reporting.naming import Settings, group_by, settings_of, shots_text, varying
from dkt_lightning.reporting.rows import Row, Score, rows_of
from dkt_lightning.reporting.rows import interval as interval
from dkt_lightning.reporting.runs import Run

PROBLEM = ("dataset", "dataset.path", "dataset.task", "dataset.target", "shots.way", "shots.shot")
PRIMARY = ("accuracy", "mse", "rmse", "nll")


@dataclass(frozen=True, eq=False)
class Benchmark:
    title: str
    problem: Settings
    metric: str  # the one that ranks the rows
    rows: list[Row]

    @property
    def has_tasks(self) -> bool:
        """Without tasks, scores are means over rows, and training counts steps."""
        return self.rows[0].runs[0].has_tasks

    @property
    def conditions(self) -> list[str]:
        """The test conditions; and validation if some row was not tested, as in a search for settings."""
        runs = [run for row in self.rows for run in row.runs]
        scored = {name for run in runs for name, c in run.conditions.items() if self.metric in c.metrics}
        validated = not all(run.tested for run in runs)
        return sorted(name for name in scored if validated or name.startswith("test"))

    def base_of(self, row: Row) -> Row | None:
        """The row of the same experiment from which this one is an ablation."""
        kin = (other for other in self.rows if other.settings.get("experiment") == row.settings.get("experiment"))
        return next((other for other in kin if other.is_base), None)

    def ranked(self, condition: str) -> list[tuple[Row, Score]]:
        """Best first. A score that is not a number comes last."""
        sign = -1 if self.metric == "accuracy" else 1
        scored = [(row, score) for row in self.rows if (score := row.score(condition, self.metric))]
        return sorted(scored, key=lambda pair: np.nan_to_num(sign * pair[1].mean, nan=np.inf))


def compare(runs: Sequence[Run]) -> tuple[list[Benchmark], list[Run]]:
    """The benchmarks that the finished runs cover, and the runs that no table holds, each with its reason."""
    left_out = [run for run in runs if run.status != "finished"]
    finished = [run for run in runs if run.status == "finished"]
    left_out += [replace(r, message="Neither validated nor tested.") for r in finished if not r.conditions]
    problems = group_by((r for r in finished if r.conditions), lambda r: frozenset(_problem(r).items()))
    benchmarks = []
    for group in problems:
        rows, repeats = rows_of(group)
        left_out += repeats
        problem = _problem(group[0])
        title = _title(problem, [_problem(other[0]) for other in problems])
        benchmarks.append(Benchmark(title, problem, problem["metric"], rows))
    benchmarks.sort(key=lambda b: (b.metric, b.problem["dataset"], b.problem.get("shots.shot", 0), b.title))
    return benchmarks, left_out


def _problem(run: Run) -> Settings:
    settings = run.facts | settings_of(run)
    problem = {key: settings[key] for key in (*PROBLEM, "data.edition") if key in settings}
    metrics = [metric for condition in run.conditions.values() for metric in condition.metrics]
    problem["metric"] = next(metric for metric in (*PRIMARY, *metrics) if metric in metrics)
    if problem["metric"] != "accuracy":
        problem.pop("shots.way", None)
    if not run.has_tasks:
        problem = {key: value for key, value in problem.items() if not key.startswith("shots.")}
    return problem


def _title(problem: Settings, everyone: list[Settings]) -> str:
    namesakes = [other for other in everyone if other["dataset"] == problem["dataset"]]
    extras = [f"{k}={problem[k]}" for k in varying(namesakes) if k in problem and not k.startswith("shots.")]
    return ", ".join(filter(None, [problem["dataset"], *extras, shots_text(problem)]))
