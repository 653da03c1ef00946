"""A config's dataset, checked against the method and against any model that was trained before."""

import hashlib
import logging
from pathlib import Path

from dkt_lightning import options
from dkt_lightning.data.source import TaskSource
from dkt_lightning.episode import TaskSpec
from dkt_lightning.errors import UserError
from dkt_lightning.model_file import Model
from dkt_lightning.options import Config

log = logging.getLogger(__name__)


def source_for(config: Config, trained: TaskSpec | None) -> TaskSource:
    data_dir = Path(config["data_dir"]).expanduser()
    episodic = not getattr(options.target("method", config["method"]), "owns_posterior", False)
    source = options.build("dataset", config["dataset"], data_dir=data_dir, trained=trained, episodic=episodic)
    if source.has_tasks != episodic:
        method, dataset = f"method={config['method']['name']}", f"dataset={config['dataset']['name']}"
        raise UserError(
            f"{method} learns from many tasks, and {dataset} is one set of rows. Use method=latent_gp."
            if episodic
            else f"{method} learns one set of rows, and {dataset} is made of few-shot tasks. Use method=dkt, or "
            "a dataset without tasks, such as dataset=table with no dataset.task."
        )
    if trained and _signature(trained) != _signature(source.spec):
        raise UserError(
            f"The model does {_signature(trained)}, and dataset={config['dataset']['name']} is "
            f"{_signature(source.spec)}. Choose a dataset like the one it was trained on."
        )
    return source


def _signature(spec: TaskSpec) -> str:
    outputs = f" of {spec.outputs} outputs" if spec.kind == "regression" else ""
    inputs = "a table's inputs" if outputs and "table" in spec.preprocessing else "inputs"
    return f"{spec.kind}{outputs} on {inputs} of shape {spec.input_shape}"


def hashed(name: str) -> str:
    """A model that is passed on should not list its subjects."""
    return hashlib.sha256(ascii(name).encode()).hexdigest()[:12]


def warn_of_leaks(model: Model, source: TaskSource) -> None:
    tested, seen = source.members.get("test", []), set(model.seen)
    if known := [name for name in tested if hashed(name) in seen]:
        log.warning(
            f"Warning: {len(known)} of the {len(tested)} classes or tasks in the test, such as '{known[0]}', have "
            "the name of one that the model was trained or validated on. If they are the same, the scores flatter it."
        )
