"""A search with the Optuna sweeper, on the validation score that selects checkpoints."""

import logging
from pathlib import Path

import yaml
from omegaconf import DictConfig, OmegaConf

from dkt_lightning.cli.job import Outcome
from dkt_lightning.cli.launchers import set_default
from dkt_lightning.cli.task import Entry
from dkt_lightning.errors import UserError
from dkt_lightning.files import write_text

SIGNS = {"accuracy": -1, "nll": 1, "mse": 1}  # in order of preference; each makes its score an error


class Search:
    """Only a finished trial shows which score there is, so the score's sign is fitted to Optuna's direction."""

    def __init__(self, config: DictConfig, at_once: int) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        logging.getLogger("hydra_plugins.hydra_optuna_sweeper").setLevel(logging.ERROR)  # the sweep names failures
        sweeper = config.hydra.sweeper
        if OmegaConf.is_list(sweeper.direction):
            raise UserError("A search has one validation score. Leave out hydra.sweeper.direction.")
        if sweeper.n_trials < 1 or sweeper.n_jobs < 1:
            raise UserError("hydra.sweeper.n_trials and hydra.sweeper.n_jobs must be 1 or more.")
        if "seed" in sweeper.sampler:
            set_default(config, "hydra.sweeper.sampler.seed", None, 0)
        set_default(config, "hydra.sweeper.max_failure_rate", 0, 1.0)
        set_default(config, "hydra.sweeper.n_jobs", 2, at_once)
        self.sign = -1 if "maximize" in str(sweeper.direction) else 1
        self.file = Path(config.hydra.sweep.dir) / "optimization_results.yaml"
        self.score = ""
        self.best: tuple[float, Path] | None = None  # the lowest error, and its trial

    def judge(self, entry: Entry) -> tuple[Entry, float | None]:
        """The trial's value to Optuna, or None if it has failed."""
        if entry.outcome.results is None:
            return entry, None
        means = {name: score["mean"] for name, score in entry.outcome.results.get("val", {}).items()}
        self.score = self.score or next((name for name in SIGNS if name in means), "")
        if means.get(self.score) is None:
            error = f"It has no validation {self.score or 'score'} to compare with the other trials'. Search it apart."
            return Entry(entry.directory, Outcome(error=error)), None
        loss = SIGNS[self.score] * means[self.score]
        if self.best is None or loss < self.best[0]:
            self.best = loss, entry.directory
        return entry, self.sign * loss

    def report(self) -> None:
        """Print the best trial, and restate the sweeper's own file in the score's terms."""
        if self.best is None:
            return
        saved = yaml.safe_load(self.file.read_text(encoding="utf-8"))
        loss = self.sign * saved["best_value"]
        saved |= {"best_value": SIGNS[self.score] * loss, "score": f"val/{self.score}"}
        saved["direction"] = "minimize" if SIGNS[self.score] > 0 else "maximize"
        saved["run"] = str(self.best[1]) if loss == self.best[0] else None  # else an earlier search's, in its storage
        write_text(self.file, yaml.safe_dump(saved, sort_keys=False, allow_unicode=True))
        settings = " ".join(f"{key}={value}" for key, value in saved["best_params"].items())
        print(f"\nBest validation {self.score}: {saved['best_value']:.4g}, with {settings}\nSaved in {self.file}")
