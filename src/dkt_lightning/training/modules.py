"""The two LightningModules. They train any method alike, and differ in how they score it."""

from functools import partial

import torch

from dkt_lightning.evaluation.calibration import Answers, fit_temperature, temperatures_at_other_sizes
from dkt_lightning.evaluation.episodes import Condition, Examiner
from dkt_lightning.evaluation.scores import Scores, classification_scores, regression_scores
from dkt_lightning.model_file import Model
from dkt_lightning.training.checkpoint import CHECKPOINT_FORMAT
from dkt_lightning.training.datamodule import EpisodicDataModule
from dkt_lightning.training.episodic import EpisodicModule

__all__ = ["CHECKPOINT_FORMAT", "ClassificationModule", "EpisodicModule", "RegressionModule", "module_for"]


class RegressionModule(EpisodicModule):
    def score(self, condition: Condition) -> Scores:
        scores = partial(regression_scores, scale=self.model.spec.preprocessing.get("target_scale"))
        parts = [part.episodes for part in self.examine(Examiner(self.method, condition), scores)]
        return Scores({name: torch.cat([part[name] for part in parts]) for name in parts[0]})

    def criterion(self, means: dict[str, float]) -> tuple[str, float]:
        name = "nll" if "nll" in means else "mse"
        return name, means[name]


class ClassificationModule(EpisodicModule):
    def score(self, condition: Condition) -> Scores:
        """Validation is scored at the temperature that suits it best, and a test at the model's own."""
        answers = self._answers(Examiner(self.method, condition))
        if condition.name == "val":
            return classification_scores(answers, fit_temperature(answers, condition.tasks.examples))
        return classification_scores(answers, self.model.temperature(answers.y.shape[-1], condition.shots.shot))

    def criterion(self, means: dict[str, float]) -> tuple[str, float]:
        return "accuracy", -means["accuracy"]

    def conclude(self) -> None:
        validation = self.data.validation
        examiner = Examiner(self.method, validation)
        answers = self._answers(examiner)
        temperature = fit_temperature(answers, validation.tasks.examples)
        one_size = self.method.adapts_by_descent or not self.data.source.has_tasks
        others = [] if one_size else self.ranks.from_first(partial(temperatures_at_other_sizes, examiner))
        fitted = {(way, shot): value for way, shot, value in others}
        fitted[answers.y.shape[-1], validation.shots.shot] = temperature
        self.model.temperatures = [(way, shot, value) for (way, shot), value in fitted.items()]
        self.scores["val"] = classification_scores(answers, temperature)

    def _answers(self, examiner: Examiner) -> Answers:
        parts = [vars(part) for part in self.examine(examiner, Answers.of)]
        return Answers(**{name: torch.cat([part[name] for part in parts]) for name in parts[0]})


def module_for(model: Model, data: EpisodicDataModule) -> EpisodicModule:
    return (ClassificationModule if model.spec.kind == "classification" else RegressionModule)(model, data)
