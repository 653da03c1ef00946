"""From a tested module to `results.json` and the files beside it. Only rank 0 comes here."""

import csv
import shutil
from dataclasses import asdict
from pathlib import Path

from dkt_lightning.data.image_format import ImageFormat
from dkt_lightning.data.qmul import Trajectories
from dkt_lightning.evaluation.cutout import cutout_scores
from dkt_lightning.files import atomic
from dkt_lightning.options import Config
from dkt_lightning.run_directory import RESULTS_FORMAT
from dkt_lightning.training import hardware
from dkt_lightning.training.episodic import EpisodicModule


def collect(module: EpisodicModule, config: Config, directory: Path, peaks: list[dict[str, int]]) -> Config:
    """The results, with each episode's scores written out. `peaks` is each rank's peak memory."""
    data, model, scores = module.data, module.model, module.scores
    conditions = [data.validation, *data.tests] if "val" in scores else data.tests
    results: Config = {
        "format": RESULTS_FORMAT,
        "config": config,
        "world_size": module.ranks.size,
        "hardware": hardware.describe(data.device),
        "peak_memory": {name: max(peak[name] for peak in peaks) for name in peaks[0]},
        "data": {"name": config["dataset"]["name"], **data.source.provenance},
        "train": {
            "episodes": data.episodes_after(module.progress["steps"]),
            "seconds": module.progress["seconds"],
            "best_episodes": data.episodes_after(module.progress["best_steps"]),
            "captured": module.progress["captured"],
        },
        "temperature": None,
        **{name: each.summary() for name, each in scores.items()},
        "episodes": {
            each.name: {"count": each.count, "fingerprint": each.fingerprint, **asdict(each.shots)}
            for each in conditions
        },
    }
    if model.spec.kind == "classification":
        shots = data.tests[0].shots if data.tests and data.source.has_tasks else data.settings.shots
        results["temperature"] = model.temperature(shots.way, shots.shot)
        results["reliability"] = {name: each.reliability for name, each in scores.items()}
    for condition in conditions:
        columns = scores[condition.name].episodes
        with atomic(directory / "episodes" / f"{condition.name}.csv") as file, file.open("w", newline="") as lines:
            rows = zip(range(condition.count), *(values.tolist() for values in columns.values()), strict=True)
            csv.writer(lines).writerows([("episode", *columns), *rows])
    for test in data.tests:
        if isinstance(test.tasks, Trajectories) and "nll" in scores[test.name].episodes and test.shots.query > 1:
            results["cutout"] = cutout_scores(model.method, test, ImageFormat.of(model.spec)).summary()
    return results


def repeat_child(results: Config, name: str, child: Config, directory: Path) -> None:
    results |= {f"{split}_{name}": child[split] for split in ("val", "test") if split in child}
    for split, episodes in child["episodes"].items():
        results["episodes"][f"{split}_{name}"] = episodes
        with atomic(directory / "episodes" / f"{split}_{name}.csv") as file:
            shutil.copyfile(directory / name / "episodes" / f"{split}.csv", file)
