"""The entry point: choose a command, and turn a user's mistake into a short message."""

import importlib
import logging
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from dkt_lightning.cli.ranks import outside_rank, own_rank
from dkt_lightning.errors import LostRankError, UserError, suggest

USAGE = """\
Few-shot learning with honest uncertainty.

  dkt train    [-m] [KEY=VALUE...]       train, then test the best checkpoint on held-out tasks
  dkt evaluate model=RUN [KEY=VALUE...]  test a saved model on any dataset or shot setting
  dkt predict  MODEL --support PATH --query PATH --out FILE.csv
                                         predict from your own examples
  dkt report   DIR... --out DIR          tables and a dashboard over runs and sweeps
  dkt data     list | prepare NAME       where each dataset is, and fetching it

Start with `dkt train dataset=sines`. `dkt COMMAND --help` lists a command's options.
"""
COMMANDS = ("train", "evaluate", "predict", "report", "data")


@contextmanager
def console() -> Iterator[None]:
    """Print the package's log. Of several ranks, the first speaks for all."""
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")  # raised by importing GPyTorch
    log, handler = logging.getLogger("dkt_lightning"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    handler.setLevel(logging.ERROR if own_rank() else logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


def main(argv: list[str] | None = None) -> int:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(version("dkt-lightning") if command == "--version" else USAGE.rstrip())
        return 0
    try:
        if command not in COMMANDS:
            raise UserError(f"There is no command '{command}'. {suggest(command, COMMANDS)}")
        with console():
            importlib.import_module(f"dkt_lightning.cli.{command}").main(arguments)
    except BrokenPipeError:  # as in `dkt train --help | head`
        return 141
    except (UserError, OSError) as error:
        if outside_rank().get("LOCAL_RANK", "0") == "0" or isinstance(error, LostRankError):
            print(f"Error on rank {own_rank()}: {error}" if own_rank() else f"Error: {error}", file=sys.stderr)
        else:  # this node's first rank has the same error, and torchrun would kill it as soon as this one ends
            time.sleep(3)
        return 1
    except KeyboardInterrupt:
        if not own_rank():
            print("Stopped.", file=sys.stderr)
        return 130
    return 0
