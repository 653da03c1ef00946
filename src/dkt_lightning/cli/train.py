"""`dkt train`: train, then test the best checkpoint on held-out tasks."""

import argparse
import sys
from pathlib import Path

from dkt_lightning.cli.execute import run_alone
from dkt_lightning.cli.job import Job
from dkt_lightning.cli.launch import launch, split_arguments
from dkt_lightning.cli.overrides import key_of
from dkt_lightning.errors import UserError
from dkt_lightning.options import Config
from dkt_lightning.run_directory import RunDirectory


def main(argv: list[str]) -> None:
    flags, overrides = split_arguments(argv)
    if "resume" not in map(key_of, overrides):
        launch("train", flags, overrides, _train)
        return
    parser = argparse.ArgumentParser(prog="dkt train resume=RUN", description="Continue a run in place.")
    parser.add_argument("--config-dir", "-cd", metavar="DIR", help="where the run's own parts are")
    parser.add_argument("--trust-code", action="store_true")
    arguments = parser.parse_args(flags)
    sys.path += [str(Path(arguments.config_dir).absolute())] if arguments.config_dir else []
    if len(overrides) > 1:
        raise UserError(
            "resume=RUN continues a run as it was set up, so give it alone. To change settings, use init_from=RUN."
        )
    directory = Path(overrides[0].partition("=")[2].strip("'\"")).expanduser()
    if (config := RunDirectory(directory).config()) is None or config["model"]:
        raise UserError(f"There is no training run to resume in {directory}. Give the directory that it wrote to.")
    run_alone(_train, Job(config, directory, [], arguments.trust_code))


def _train(job: Job) -> Config:
    if job.config["model"]:
        raise UserError("model=RUN is for `dkt evaluate`. To start training from its weights, use init_from=RUN.")
    from dkt_lightning import run

    return run.train(job.config, job.directory, job.trust_code)
