"""The CSV file of predictions."""

import csv
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dkt_lightning.prediction.task import Answers, Task
from dkt_lightning.text import inert


def header(task: Task) -> list[str]:
    if task.classifies:
        names = ["label", "confidence", *(f"p_{name}" for name in task.classes)]
    else:
        targets = task.encoding.target_names
        prefixes = [f"{target}_" for target in targets] if len(targets) > 1 else [""]
        names = [inert(prefix + name) for prefix in prefixes for name in ("mean", "std", "lower", "upper")]
    return ["id", *names, *(["novelty", "novel"] if task.novelty else [])]


def rows(task: Task, ids: list[str], answers: Answers) -> Iterator[list[Any]]:
    """A method with no deviation leaves those cells empty.

    Targets keep twelve digits, as a large offset may take up many of them.
    """
    if task.classifies:
        labels = [[inert(str(name))] for name in task.classes]
        values, digits = np.column_stack([answers.mean.max(1), answers.mean]), ".8g"
    else:
        values, digits = np.stack([answers.mean, answers.deviation, *answers.interval], 2), ".12g"
    for place, name in enumerate(ids):
        label = labels[answers.mean[place].argmax()] if task.classifies else []
        numbers = [format(value, digits) if value == value else "" for value in values[place].ravel().tolist()]
        novelty = [format(answers.novelty[place], ".6g"), int(answers.novel[place])] if task.novelty else []
        yield [inert(name), *label, *numbers, *novelty]


def write(file: Any, lines: Iterable[list[Any]]) -> None:
    csv.writer(file).writerows(lines)
