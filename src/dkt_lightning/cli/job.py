"""A job, and what came of it. Both can be sent between processes."""

import shlex
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from dkt_lightning.errors import UserError
from dkt_lightning.files import write_text
from dkt_lightning.options import Config


@dataclass(frozen=True)
class Job:
    config: Config  # resolved, and checked as far as is possible without torch
    directory: Path
    overridden: list[str]  # the keys and groups that the command line set
    trust_code: bool

    @property
    def how_to_go_on(self) -> str:
        if self.config.get("model") or not (self.directory / "config.yaml").exists():
            return "To go on, repeat the command."
        return f"To go on from the last checkpoint: dkt train {shlex.quote(f'resume={self.directory}')}"


Work = Callable[[Job], Config]  # a module's own function, so that a worker process can import it


@dataclass(frozen=True)
class Outcome:
    """A job's results, or its error, or neither if it was stopped."""

    results: Config | None = None
    error: str | None = None
    trace: str = ""  # of an error that is not the user's
    refusal: bool = False  # the error may be that the directory belongs to another run

    @property
    def stopped(self) -> bool:
        return self.results is None and self.error is None


def attempt(work: Work, job: Job) -> Outcome:
    """Do the work in this process, whichever way it ends."""
    try:
        return Outcome(work(job))
    except KeyboardInterrupt:
        return Outcome()
    except (UserError, OSError) as error:
        return Outcome(error=str(error), refusal=True)
    except (Exception, SystemExit) as error:
        return crashed(error)


def crashed(error: BaseException) -> Outcome:
    first_line = str(error).strip().partition("\n")[0]
    return Outcome(error=f"{type(error).__name__}: {first_line}", trace="".join(traceback.format_exception(error)))


def record_failure(outcome: Outcome, directory: Path, config: Config) -> None:
    """Leave what `dkt report` needs to list a job that could not record its own failure, and spoil no other run."""
    config_file, error_file = directory / "config.yaml", directory / "error.txt"
    with suppress(OSError):  # the disk may be full, and the error is printed in any case
        if not any(directory.glob("[!.]*")):
            write_text(config_file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        elif outcome.refusal or not config_file.exists() or (directory / "results.json").exists():
            return
        write_text(error_file, f"{outcome.error}\n\n{outcome.trace}".rstrip() + "\n")
