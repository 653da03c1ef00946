"""The comparison as tables for people to read, whatever the format that they are then written in."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite, nan

from dkt_lightning.reporting.comparison import Benchmark, Row, Score
from dkt_lightning.reporting.naming import group_by, value_text
from dkt_lightning.reporting.notation import BLANK, condition_title, in_units, metric_title, number, with_spread
from dkt_lightning.reporting.published import (
    Published,
    data_difference,
    figure_for,
    published_notes,
    published_only,
    thickening_note,
)

BRIEF = ("nll", "ece", "coverage95")  # the other metrics that a narrow table has room for
KEY = (
    "A score is the mean over seeds. SD is the standard deviation over seeds. 95% CI is the half-width of "
    "the score's interval over episodes, or over the examples of a dataset without tasks. Δ best is the paired "
    "difference from the best row, with its 95% interval, where both rows saw the same ones. Δ base is that "
    "from the recipe which the other rows vary. No interval includes the spread over seeds."
)


@dataclass(frozen=True)
class Cell:
    text: str = BLANK
    value: float = nan  # what the column sorts by
    hint: str = ""
    best: bool = False


@dataclass(frozen=True)
class Table:
    """The first column names the row. Narrow formats leave out the `details` columns."""

    title: str
    header: list[str]
    rows: list[list[Cell]]
    references: list[list[Cell]]  # rows that are not runs: the trivial predictor, published methods
    notes: list[str]
    details: frozenset[str] = frozenset()


def comparison_table(benchmark: Benchmark, condition: str) -> Table:
    metric, ranked = benchmark.metric, benchmark.ranked(condition)
    measured = dict.fromkeys(name for row, _ in ranked for name in row.metrics(condition))
    others = [m for m in measured if m not in (metric, "accuracy_raw") and not m.endswith("_trivial")]
    figures = [figure_for(row, condition) for row, _ in ranked]
    quoted = published_only(benchmark, condition)
    cited = [figure for figure in (*figures, *quoted) if figure]
    difference = data_difference(benchmark)
    bases = [benchmark.base_of(row) for row, _ in ranked]

    rows = []
    for (row, score), figure, base in zip(ranked, figures, bases, strict=True):
        best = row is ranked[0][0] and len(ranked) > 1 and isfinite(score.mean)
        rows.append(
            {
                "Run": Cell(row.name),
                **_score_cells(score, metric, best),
                "Δ best": Cell("best", 0) if best else _difference(row, ranked[0][0], condition, score, metric),
                "Δ base": Cell("base", 0) if row.is_base else _difference(row, base, condition, score, metric),
                "Published": _published(figure, metric, bool(difference)),
                **{metric_title(other): _mean(row.score(condition, other), other) for other in others},
                "Train episodes": _count(row.fact("train.episodes")),
                "Train time (s)": _count(row.fact("train.seconds")),
            }
        )
    references = [
        {"Run": Cell(name), metric_title(metric): _mean(score, metric)}
        for name, score in trivial_scores(benchmark, condition)
    ] + [
        {
            "Run": Cell(f"{figure.name} (published only)"),
            "Published": _published(figure, metric, bool(difference)),
        }
        for figure in quoted
    ]
    wanted = {"Published": bool(cited), "Δ base": any(base not in (None, ranked[0][0]) for base in bases)}
    header = [name for name in rows[0] if wanted.get(name, True)]
    details = {metric_title(m) for m in others if m not in BRIEF} | {"Train time (s)"}
    if len({row["Train episodes"].text for row in rows}) == 1:  # unequal budgets must be seen
        details.add("Train episodes")
    renamed = {} if benchmark.has_tasks else {"Train episodes": "Train steps", "95% CI (episodes)": "95% CI (rows)"}
    return Table(
        f"{benchmark.title}: {condition_title(condition)}",
        [renamed.get(name, name) for name in header],
        [[row[name] for name in header] for row in rows],
        [[row.get(name, Cell("")) for name in header] for row in references],
        _row_notes([row for row, _ in ranked]) + published_notes(cited, difference) + thickening_note(benchmark),
        frozenset(renamed.get(name, name) for name in details),
    )


def trivial_scores(benchmark: Benchmark, condition: str) -> list[tuple[str, Score]]:
    """The trivial predictor's score: once, or once for each value where rows saw different episodes."""
    metric = f"{benchmark.metric}_trivial"
    scored = [(row, score) for row, _ in benchmark.ranked(condition) if (score := row.score(condition, metric))]
    groups = group_by(scored, lambda pair: number(pair[1].mean, benchmark.metric))
    return [
        ("Trivial predictor" + f" (episodes of {row.name})" * (len(groups) > 1), score) for (row, score), *_ in groups
    ]


def overview_tables(benchmarks: Sequence[Benchmark]) -> list[Table]:
    """As papers print them: a row for each name and a column for each problem, if problems share a name."""
    tables = []
    for alike in group_by(benchmarks, lambda benchmark: benchmark.metric):
        metric, columns = alike[0].metric, {}
        for benchmark in alike:
            for condition in benchmark.conditions:
                suffix = f": {condition_title(condition)}" * (benchmark.conditions != ["test"])
                columns[benchmark.title + suffix] = {
                    row.name: Cell(with_spread(s.mean, s.sd, metric), s.mean, f"{len(s.seeds)} seed(s)", i == 0)
                    for i, (row, s) in enumerate(benchmark.ranked(condition))
                }
        names = dict.fromkeys(name for column in columns.values() for name in column)
        rows = [[Cell(name), *(column.get(name, Cell()) for column in columns.values())] for name in names]
        if any(len(same) > 1 for same in group_by((r for b in alike for r in b.rows), lambda r: r.name)):
            note = "Mean ± standard deviation over seeds. Settings outside a row's name may differ by column."
            tables.append(Table(f"Overview: {metric_title(metric)}", ["Run", *columns], rows, [], [note]))
    return tables


def _score_cells(score: Score, metric: str, best: bool) -> dict[str, Cell]:
    text = number(score.mean, metric) if isfinite(score.mean) else "not finite"
    return {
        metric_title(metric): Cell(text, score.mean, ", ".join(number(x, metric) for x in score.seeds), best),
        "SD (seeds)": Cell(number(score.sd, metric, score.mean), score.sd),
        "95% CI (episodes)": Cell(number(score.ci95, metric, score.mean), score.ci95),
        "Seeds": _count(len(score.seeds)),
    }


def _difference(row: Row, other: Row | None, condition: str, score: Score, metric: str) -> Cell:
    if row is other or not other or not (theirs := other.score(condition, metric)):
        return Cell()
    if not (paired := row.minus(other, condition, metric)):
        gap = score.mean - theirs.mean
        return Cell(f"{number(gap, metric, score.mean, '+')} unpaired", gap, "No scores of the same episodes")
    return Cell(with_spread(paired.mean, paired.ci95, metric, score.mean, "+"), paired.mean)


def _row_notes(rows: Sequence[Row]) -> list[str]:
    """What the rows' names leave out."""
    notes = []
    for kin in group_by(rows, lambda row: row.settings.get("experiment")):
        if unsaid := {key: value for row in kin for key, value in row.unsaid.items()}:
            who = f"Rows of {experiment}" if (experiment := kin[0].settings.get("experiment")) else "Rows"
            values = ", ".join(f"{key}={value_text(value)}" for key, value in unsaid.items())
            notes.append(f"{who} have {values}, where these apply and their names say nothing else.")
    if mixed := [row.name for row in rows if len({run.facts.get("world_size", 1) for run in row.runs}) > 1]:
        notes.append(f"{'; '.join(mixed)}: the seeds ran on different numbers of ranks, and so of episodes a step.")
    return notes


def _mean(score: Score | None, metric: str) -> Cell:
    return Cell(number(score.mean, metric), score.mean) if score else Cell()


def _count(value: float) -> Cell:
    return Cell(f"{value:,.0f}", value) if isfinite(value) else Cell()


def _published(figure: Published | None, metric: str, other_data: bool) -> Cell:
    if not figure:
        return Cell()
    printed = " ± ".join(f"{in_units(x, metric):.2f}" for x in (figure.mean, figure.spread) if isfinite(x))
    return Cell(printed + "*" * figure.second_hand + "†" * other_data, figure.mean, figure.source)
