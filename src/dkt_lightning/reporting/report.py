"""`dkt report`: from run directories to tables and a dashboard."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from dkt_lightning.errors import UserError
from dkt_lightning.files import write_text
from dkt_lightning.reporting.comparison import compare
from dkt_lightning.reporting.dashboard import dashboard, short_paths
from dkt_lightning.reporting.formats import as_latex, as_markdown, as_text, markdown_text
from dkt_lightning.reporting.records import as_csv, as_frame, log_to_wandb
from dkt_lightning.reporting.runs import find_runs
from dkt_lightning.reporting.tables import KEY, comparison_table, overview_tables
from dkt_lightning.text import printable


def write_report(roots: Sequence[Path], out: Path, wandb: Literal["online", "offline", "disabled"] = "disabled") -> str:
    """Write index.html and comparison.{md,csv,tex} into `out`, and return the tables as plain text."""
    runs = find_runs(roots)
    benchmarks, left_out = compare(runs)
    overviews = overview_tables(benchmarks)
    tables = {b: [comparison_table(b, condition) for condition in b.conditions] for b in benchmarks}
    details = [table for group in tables.values() for table in group]
    frame = as_frame(benchmarks)
    paths = short_paths(runs)
    missing = [f"{paths[run.path]} ({run.status}): {run.message.partition(chr(10))[0]}" for run in left_out]
    key = KEY if benchmarks else "No run has finished with a score."

    markdown = ["# Comparison", key, *map(as_markdown, overviews + details)]
    text = [*map(as_text, details), key]
    if missing:
        markdown += ["## Runs not counted", "\n".join(f"- {markdown_text(line)}" for line in missing)]
        text += ["\n  ".join(["Runs not counted:", *map(printable, missing)])]
    latex = ["% Needs \\usepackage{booktabs,graphicx}"]
    latex += [as_latex(table, "") for table in overviews] + [as_latex(table, KEY) for table in details]
    files = {
        "comparison.md": "\n\n".join(markdown) + "\n",
        "comparison.csv": as_csv(frame),
        "comparison.tex": "\n\n".join(latex) + "\n",
        "index.html": dashboard(overviews, tables, left_out, paths),
    }
    try:
        for name, content in files.items():
            write_text(out / name, content)
    except OSError as error:
        raise UserError(f"Cannot write into '{out}' ({error.strerror}). Give --out a directory.") from error
    if wandb != "disabled" and benchmarks:
        log_to_wandb(frame, out, wandb)
    return "\n\n".join(text)
