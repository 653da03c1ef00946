"""Running a job, or a sweep of jobs, through Hydra."""

import os
import sys
import tempfile
from contextlib import ExitStack
from unittest import mock

import hydra
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dkt_lightning import options
from dkt_lightning.cli import ranks
from dkt_lightning.cli.compose import GROUPS, resolve
from dkt_lightning.cli.job import Job, Work
from dkt_lightning.cli.overrides import OVERRIDE, explain, job_name, key_of, quote_paths
from dkt_lightning.cli.sweep import Sweep
from dkt_lightning.cli.task import Task
from dkt_lightning.errors import UserError

__all__ = ["GROUPS", "Job", "launch", "register_resolvers", "resolve", "split_arguments"]


def register_resolvers() -> None:
    OmegaConf.register_new_resolver("pick", lambda key, cases, default: cases.get(key, default), replace=True)
    OmegaConf.register_new_resolver("job_name", job_name, replace=True)


def split_arguments(argv: list[str]) -> tuple[list[str], list[str]]:
    """Hydra's flags, and the overrides."""
    return [a for a in argv if not OVERRIDE.fullmatch(a)], [a for a in argv if OVERRIDE.fullmatch(a)]


def launch(command: str, flags: list[str], overrides: list[str], work: Work) -> None:
    """Compose each job's config, give it to `work`, and print the results that come back."""
    sweep, task = bool({"-m", "--multirun"} & set(flags)), Task(work, "--trust-code" in flags)
    flags = [flag for flag in flags if flag != "--trust-code"]
    overrides = [quote_paths(override, sweep) for override in overrides]
    if sweep and "hydra.sweep.dir" not in map(key_of, overrides):
        if "hydra.run.dir" in map(key_of, overrides):
            raise UserError("A sweep has a directory for each job. Give hydra.sweep.dir, not hydra.run.dir.")
        # Named by what it holds fixed and what it varies, so that a repeated or widened sweep finds its jobs.
        name = job_name(key_of(override) if "," in override else override for override in overrides)
        overrides.append(f"hydra.sweep.dir='outputs/sweeps/{command}-{name}'")

    register_resolvers()
    try:
        with ExitStack() as stack:
            if ranks.own_rank():  # every rank uses rank 0's directory, and Hydra would make one for each
                scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="dkt-"))
                overrides.append(quote_paths(f"hydra.run.dir={scratch}", sweep=False))
            # Hydra takes its arguments from sys.argv, and prints errors itself unless asked for them in full.
            stack.enter_context(mock.patch.object(sys, "argv", [f"dkt {command}", *flags, *overrides]))
            stack.enter_context(mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"))
            stack.enter_context(Sweep(task).watching())
            hydra.main(config_path=str(options.CONF), config_name="config", version_base="1.3")(task)()
        if task.failure:
            raise task.failure
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(explain(error)) from error
    except ValueError as error:
        if "Config group override" not in str(error):
            raise
        raise UserError(explain(error)) from error
