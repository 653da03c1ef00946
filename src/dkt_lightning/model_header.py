"""Where a model file is, and what it says of itself. It imports no torch."""

import json
from pathlib import Path

import safetensors

from dkt_lightning.errors import UserError
from dkt_lightning.options import Config

FORMAT = 1
FILE_NAME = "model.safetensors"


def file_of(path: str | Path) -> Path:
    """The file itself, or the one in a run directory."""
    path = Path(path).expanduser()
    return path / FILE_NAME if path.is_dir() else path


def metadata_of(description: Config) -> dict[str, str]:
    return {"format_version": str(FORMAT), "dkt_lightning": json.dumps(description)}


def read_description(path: str | Path) -> Config:
    """All that the file holds besides its weights: `spec`, `recipe`, `temperatures`, `trained_with` and `seen`."""
    file = file_of(path)
    if not file.is_file():
        raise UserError(f"There is no model at {file}. Give a finished run's directory, or its {FILE_NAME}.")
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            metadata = stored.metadata() or {}
        if "dkt_lightning" not in metadata:
            raise UserError(f"{file} was not saved by dkt_lightning. Give a run's {FILE_NAME}.")
        if int(version := metadata.get("format_version", FORMAT)) > FORMAT:
            raise UserError(f"{file} has format {version}, not {FORMAT}. Upgrade dkt_lightning.")
        return json.loads(metadata["dkt_lightning"])
    except UserError:
        raise
    except (safetensors.SafetensorError, ValueError) as error:
        raise UserError(f"{file} is damaged or is not a model ({error}). Give a run's {FILE_NAME}.") from error
