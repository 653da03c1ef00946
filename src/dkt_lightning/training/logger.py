"""One log a job: `metrics.csv` always, and a W&B run unless that is disabled."""

import csv
import io
import logging
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger

from dkt_lightning.errors import UserError
from dkt_lightning.files import write_text, writing
from dkt_lightning.options import Config
from dkt_lightning.run_directory import WANDB_ID, RunDirectory
from dkt_lightning.settings import LoggerSettings

log = logging.getLogger(__name__)


class RunLogger(Logger):
    """Steps are episodes. Leaving it as a context ends the W&B run, which a sweep's next job would else reuse."""

    name = "dkt_lightning"
    version = None

    def __init__(self, directory: Path, settings: LoggerSettings, config: Config, resuming: bool = False) -> None:
        super().__init__()
        self.file = directory / "metrics.csv"
        self.rows: dict[int, dict[str, Any]] = {}
        self.columns: dict[str, None] = {}
        # Offline, W&B writes in blocks, and a kill loses the last. This file stands while one may be unwritten.
        self.unwritten = directory / ".wandb-unwritten"
        self.run = None if settings.mode == "disabled" else _start_wandb(directory, settings, config)
        self.behind = self.unwritten.exists() and RunDirectory(directory).checkpoint.exists()
        if settings.mode == "offline":
            write_text(self.unwritten, "")
        if resuming:
            self.rewind(None, math.inf)

    def __enter__(self) -> "RunLogger":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: Any) -> None:
        if self.run is not None:
            self.run.finish(exit_code=int(failure is not None))
            if not self.behind:
                self.unwritten.unlink(missing_ok=True)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The config was logged at the start."""

    def text(self) -> str:
        """All of `metrics.csv`. A checkpoint holds a copy."""
        return self._lines([{name: name for name in self.columns}, *self.rows.values()])

    def rewind(self, text: str | None, episodes: float) -> None:
        """Go back to a checkpoint's copy of the curves. Format 1 has none, and the file's whole rows then serve."""
        from_file = text is None
        if text is None:
            text = self.file.read_bytes().decode(errors="replace") if self.file.exists() else ""
        reader = csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1], newline=""))
        self.columns, self.rows = dict.fromkeys(reader.fieldnames or ()), {}
        with suppress(csv.Error, KeyError, ValueError):
            self.rows = {int(row["episodes"]): row for row in reader if int(row["episodes"]) <= episodes}
        if not self.rows:
            self.columns = {}
        if from_file and math.isfinite(episodes) and episodes not in self.rows:
            log.warning("Warning: %s is damaged, and its curves will have a gap.", self.file)
        write_text(self.file, self.text() if self.rows else "")
        if self.run is not None and self.behind:
            for step, row in self.rows.items():
                self.run.log({name: float(value) for name, value in row.items() if name and value} | {"episodes": step})
            self.behind = False

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        """A new row is appended. Only a new column, or more for an old row, has the file written again."""
        row = {"episodes": step or 0, **metrics}
        appends = (step or 0) not in self.rows and row.keys() <= self.columns.keys()
        self.rows.setdefault(step or 0, {}).update(row)
        self.columns |= dict.fromkeys(row)
        if appends:
            with writing(self.file), self.file.open("a", encoding="utf-8", newline="") as lines:
                lines.write(self._lines([row]))
        else:
            write_text(self.file, self.text())
        if self.run is not None:
            self.run.log({"episodes": step, **metrics})

    def log_outcome(self, scores: dict[str, Any], figures: list[Path], episodes: int = 0) -> None:
        """Final scores, and the figures. `scores` maps a condition to its metrics' means and intervals."""
        final = {
            f"{condition}/{metric}": value["mean"]
            for condition, metrics in scores.items()
            for metric, value in metrics.items()
            if condition != "val"
        }
        self.log_metrics(final, max([episodes, *self.rows]))
        if self.run is not None:
            import wandb

            self.run.summary.update({f"val/{name}": value["mean"] for name, value in scores.get("val", {}).items()})
            with writing(self.file.with_name("wandb")):
                self.run.log({f"figures/{path.stem}": wandb.Image(str(path)) for path in figures})

    def _lines(self, rows: list[dict[str, Any]]) -> str:
        csv.DictWriter(lines := io.StringIO(), self.columns, extrasaction="ignore").writerows(rows)
        return lines.getvalue()


def _start_wandb(directory: Path, settings: LoggerSettings, config: Config) -> Any:
    """A run that was started here before is continued. Offline, that adds a part which `wandb sync` appends."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    offline, id_file = settings.mode == "offline", directory / WANDB_ID
    earlier = id_file.read_text(encoding="utf-8") if id_file.exists() else None
    try:
        if settings.mode == "online" and not _logged_in():
            raise UserError("logger.mode=online needs a W&B key. Run `wandb login`, or set WANDB_API_KEY.")
        with writing(directory / "wandb"):
            run = wandb.init(
                dir=directory,
                id=earlier or None,
                resume="allow" if earlier else None,
                mode=settings.mode,
                project=settings.project,
                entity=settings.entity,
                group=settings.group,
                name=directory.name,
                job_type="evaluate" if config["model"] else "train",
                config=config,
                reinit="create_new",
                settings=wandb.Settings(silent=offline, console="off", x_disable_stats=offline, x_disable_meta=offline),
            )
    except wandb.Error as error:
        raise UserError(f"W&B did not start: {error} Use logger.mode=offline or logger=csv.") from error
    write_text(id_file, run.id)
    run.define_metric("*", step_metric="episodes")
    return run


def _logged_in() -> bool:
    """Without a key, `wandb.init` would prompt on a terminal and wait for ever."""
    import wandb

    session = wandb.setup().settings
    mode, session.mode = session.mode, "online"  # under WANDB_MODE=offline, `login` does not look
    try:
        return wandb.run is not None or wandb.login(prompt=False, verify=False)
    finally:
        session.mode = mode
