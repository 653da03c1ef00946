"""What the two LightningModules share: training any method, keeping its best weights, and pausing between steps."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from dkt_lightning.evaluation.episodes import Condition, Examiner
from dkt_lightning.evaluation.scores import Scores
from dkt_lightning.model_file import Model, load_weights
from dkt_lightning.training import hardware, signals
from dkt_lightning.training.capture import Replay
from dkt_lightning.training.checkpoint import CHECKPOINT_FORMAT
from dkt_lightning.training.datamodule import EpisodicDataModule
from dkt_lightning.training.logger import RunLogger
from dkt_lightning.training.ranks import Need
from dkt_lightning.training.step import TrainingStep, make_optimizer

T = TypeVar("T")
LONGEST_LOGGED = 8  # a longer hyperparameter is logged as its mean


class EpisodicModule(LightningModule, ABC):
    """Trains a model's method, and keeps the weights that validated best."""

    def __init__(self, model: Model, data: EpisodicDataModule) -> None:
        super().__init__()
        self.automatic_optimization = False  # the whole step, optimiser included, is one graph
        self.model, self.method, self.data, self.ranks = model, model.method, data, data.ranks
        self.progress: dict[str, Any] = dict.fromkeys(("steps", "logged_steps", "validated_steps", "best_steps"), 0)
        self.progress |= {"seconds": 0.0, "best_error": math.inf, "loss_sum": 0.0, "captured": False}
        self.resumed: dict[str, Any] = {}  # what a checkpoint holds for the optimiser and the generators
        self.phase = "setup"  # then "train", or the name of the condition being scored
        self.best_weights: dict[str, Tensor] = {}
        self.best_score = "unchanged"
        self.scores: dict[str, Scores] = {}
        self.replay: Replay | None = None
        self.after_step: Callable[[], Any] = lambda: None
        self.save: Callable[[], Any] = lambda: None

    @abstractmethod
    def score(self, condition: Condition) -> Scores: ...

    @abstractmethod
    def criterion(self, means: dict[str, float]) -> tuple[str, float]:
        """The name of the validation score that chooses the weights, and a value that is lower for better."""

    def conclude(self) -> None:
        """Score the chosen weights on validation, and fit there whatever else the model needs."""
        self.scores["val"] = self.score(self.data.validation)

    def examine(self, examiner: Examiner, reduce: Callable[[Iterator[Any]], T]) -> list[T]:
        """What `reduce` makes of each rank's share of the episodes, in their order."""

        def until_stopped(batches: Iterator[Any]) -> Iterator[Any]:
            for batch in batches:
                yield batch
                if signals.requested():
                    return

        self.phase, share = examiner.condition.name, self.ranks.share(examiner.condition.count)
        parts = self.ranks.gather([reduce(until_stopped(examiner.over(share)))] if share else [])
        self._meet_need()
        return [part for own in parts for part in own]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer = make_optimizer(self.method, self.data.settings.train)
        if state := self.resumed.pop("optimizer", None):
            optimizer.load_state_dict(state)
        return optimizer

    def on_train_start(self) -> None:
        self.ranks.copy_first([*self.method.parameters(), *self.method.buffers()])
        settings, steps = self.data.settings, range(self.progress["steps"], self.data.steps)
        optimizer = self.optimizers(use_pl_optimizer=False)
        self.step = step = TrainingStep(self.method, optimizer, self.data.batch_at, settings.train, steps, self.ranks)
        step.last_read = self.progress["logged_steps"]
        step.loss_sum += self.progress["loss_sum"]
        stages = (step.backward, step.exchange, step.update) if self.ranks.size > 1 else None
        self.replay = Replay(step, self.device.type == "cuda" and settings.device.capture, stages)
        self.clock_start = time.perf_counter() - self.progress["seconds"]

    def training_step(self, steps: range) -> None:
        assert self.replay is not None
        if not steps:
            return
        self.phase = "train"
        self.method.train()
        if self.progress["steps"] == steps.start:  # the generator is for dropout and the like
            rank = () if self.ranks.first else (self.ranks.rank,)
            torch.manual_seed(hash((self.data.settings.seed, steps.start, *rank)))
        else:
            hardware.restore_generators(self.resumed["generators"][self.ranks.rank], self.device)
        with closing(self.data.read_ahead(range(self.progress["steps"], steps.stop))) as ready:
            for step in ready:
                self.replay()
                self.progress["steps"] = step + 1
                self.after_step()
                self._meet_need()
        loss = self.step.read_loss()
        self.step.align()
        self.progress |= {"logged_steps": steps.stop, "captured": self.replay.graph is not None}
        if not self.data.validates:
            self.progress["best_steps"] = steps.stop
        self._record({"train/loss": loss, **self._hyperparameters()})

    def on_train_epoch_start(self) -> None:
        """Before each of its steps Lightning broadcasts by itself, which a failed rank would never join."""
        self.ranks.check_in()

    def on_train_batch_end(self, *_: Any) -> None:
        self.ranks.check_in()

    def validation_step(self, condition: Condition) -> None:
        summary = self.score(condition).summary()
        means = self.ranks.from_first(lambda: {name: value["mean"] or 0.0 for name, value in summary.items()})
        name, error = self.criterion(means)
        if error <= self.progress["best_error"]:
            self.best_score = f"{name} {means[name]:.4g}"
            self.progress |= {"best_error": error, "best_steps": self.progress["steps"]}
            self.best_weights = {name: value.to("cpu", copy=True) for name, value in self.method.state_dict().items()}
        self._record({f"val/{name}": mean for name, mean in means.items()})

    def test_step(self, condition: Condition) -> None:
        self.scores[condition.name] = self.score(condition)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.step.require_finite()
        self.progress |= {"loss_sum": float(self.step.loss_sum), "seconds": time.perf_counter() - self.clock_start}
        checkpoint["dkt_lightning"] = {
            "format": CHECKPOINT_FORMAT,
            **self.progress,
            "best": self.best_weights,
            "world_size": self.ranks.size,
            "generators": self.ranks.gather(hardware.generator_states(self.device)),
            "metrics": self.logger.text() if isinstance(self.logger, RunLogger) else None,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = checkpoint["dkt_lightning"]
        stored = dict.fromkeys(("logged_steps", "validated_steps"), stored["steps"]) | stored  # as in format 1
        self.progress = {key: stored.get(key, value) for key, value in self.progress.items()}
        self.best_weights, self.resumed["generators"] = stored["best"], stored.get("generators")

    def resume(self, checkpoint: dict[str, Any], origin: Path) -> None:
        """Take up a checkpoint for a new Trainer, whose epochs are then only the periods that are left."""
        weights = {name.removeprefix("method."): value for name, value in checkpoint["state_dict"].items()}
        load_weights(self.method, weights, origin)
        self.on_load_checkpoint(checkpoint)
        self.resumed["optimizer"] = checkpoint["optimizer_states"][0]
        self.data.continue_from(self.progress["logged_steps"], self.progress["validated_steps"])

    def _meet_need(self) -> None:
        """Called where the state is whole, and all ranks have just checked in."""
        if need := self.ranks.need:
            self.save()
        if need == Need.STOP:
            raise KeyboardInterrupt

    def _record(self, metrics: dict[str, float]) -> None:
        self.progress["seconds"] = time.perf_counter() - self.clock_start
        episodes = self.data.episodes_after(self.progress["steps"])
        for logger in self.loggers:
            logger.log_metrics({"seconds": self.progress["seconds"], **metrics}, episodes)

    def _hyperparameters(self) -> dict[str, float]:
        logged: dict[str, float] = {}
        for name, tensor in self.method.hyperparameters().items():
            if 1 < tensor.numel() <= LONGEST_LOGGED:
                logged |= {f"gp/{name}.{place}": value for place, value in enumerate(tensor.flatten().tolist())}
            else:
                logged[f"gp/{name}"] = tensor.mean().item()
        return logged
