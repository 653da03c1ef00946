"""The files of one run. A finished run is never overwritten."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from dkt_lightning.data.image_files import list_images
from dkt_lightning.errors import NonFiniteError, UserError
from dkt_lightning.files import remove_scratch, write_text, writing
from dkt_lightning.model_header import FILE_NAME, file_of
from dkt_lightning.options import Config
from dkt_lightning.settings import defining

RESULTS_FORMAT = 1
OUTPUTS = ("metrics.csv", FILE_NAME, "results.json", "error.txt", "checkpoints", "episodes", "figures")
WANDB_ID = ".wandb-id"
LAST_KEY = "experiment"  # of config.yaml, which shows that the file is whole


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    def config(self) -> Config | None:
        """The config of the run that was started here, if any."""
        if not (file := self.path / "config.yaml").exists():
            return None
        content, config = file.read_bytes(), None
        with suppress(yaml.YAMLError):
            config = yaml.safe_load(content) if content.endswith(b"\n") else None
        if not isinstance(config, dict) or not {"method", "dataset", "logger", "resume", LAST_KEY} <= config.keys():
            raise UserError(f"{file} is damaged, or does not belong to a run. Restore it, or choose another directory.")
        return config

    def results(self) -> Config | None:
        return _read_json(self.path / "results.json", "Delete it to finish the run again.")

    def finish(self, results: Config) -> None:
        write_text(self.path / "results.json", json.dumps(results, indent=1, allow_nan=False) + "\n")

    @contextmanager
    def claim(self, config: Config) -> Iterator[None]:
        """Hold the directory for a run of `config`, and leave its error there if it fails.

        The same config finds its results or its checkpoint in place. Another config may replace only a run that
        diverged or that saved nothing: after any other failure, the checkpoint is still worth continuing.
        """
        try:
            with writing(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise UserError(f"Another run is writing to {self.path}. Choose another hydra.run.dir.") from error
        with lock:
            self._admit(config)
            try:
                yield
            except Exception as error:
                with suppress(OSError):  # a full disk must not hide the error
                    if not (self.path / "results.json").exists():
                        write_text(self.path / "error.txt", f"{error}\n")
                    if isinstance(error, NonFiniteError):
                        (self.path / ".diverged").touch()
                raise

    def _admit(self, config: Config) -> None:
        finished, old = self.results() is not None, self.config()
        if old is None and (taken := [name for name in OUTPUTS if (self.path / name).exists()]):
            raise UserError(f"A run would overwrite {self.path / taken[0]}. Choose another hydra.run.dir.")
        inputs, old_inputs = _inputs(config), _read_json(self.path / ".inputs.json", "Delete it.") or {}
        edited = [f"the contents of {key}" for key in inputs if old_inputs.get(key, inputs[key]) != inputs[key]]
        if changed := _differences(defining(old or {}), defining(config)) or edited:
            if finished or (self.checkpoint.exists() and not (self.path / ".diverged").exists()):
                raise UserError(
                    f"{self.path} holds a run with other settings ({', '.join(changed[:4])}). "
                    "Choose another hydra.run.dir or hydra.sweep.dir, or delete it."
                )
            self.checkpoint.unlink(missing_ok=True)
            (self.path / WANDB_ID).unlink(missing_ok=True)
        if finished:
            return
        for name in ("error.txt", ".diverged"):
            (self.path / name).unlink(missing_ok=True)
        for folder in (".", "checkpoints", "episodes", "figures"):
            remove_scratch(self.path / folder)
        write_text(self.path / ".inputs.json", json.dumps(inputs))
        ordered = {key: config.get(key) for key in [*(key for key in config if key != LAST_KEY), LAST_KEY]}
        write_text(self.path / "config.yaml", yaml.safe_dump(ordered, sort_keys=False, allow_unicode=True))


def _read_json(file: Path, fix: str) -> Config | None:
    if not file.exists():
        return None
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise UserError(f"{file} is damaged ({error}). {fix}") from error


def _inputs(config: Config) -> dict[str, str]:
    """A hash of each of the user's files that a run reads: its bytes, or a folder's image names and sizes."""
    named = {"model": config["model"], "init_from": config["init_from"], "dataset.path": config["dataset"].get("path")}
    hashes = {}
    for key, path in ((key, Path(str(name)).expanduser()) for key, name in named.items() if name):
        path = path if path.exists() else Path(config["data_dir"]).expanduser() / path
        if (file := file_of(path)).is_file():
            with file.open("rb") as content:
                hashes[key] = hashlib.file_digest(content, "sha256").hexdigest()
        elif path.is_dir() and key == "dataset.path":
            sizes = [(image.relative_to(path).as_posix(), image.stat().st_size) for image in list_images(path)]
            hashes[key] = hashlib.sha256(ascii(sizes).encode()).hexdigest()
    return hashes


def _differences(old: Config, new: Config) -> list[str]:
    changed = []
    for key in sorted(old.keys() | new.keys()):
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
            changed += [f"{key}.{inner}" for inner in _differences(old[key], new[key])]
        elif old.get(key) != new.get(key):
            changed.append(key)
    return changed
