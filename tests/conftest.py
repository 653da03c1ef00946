"""Shared fixtures. Every annotated tensor shape in the package is checked while the tests run."""

import json
import os
import signal
import struct
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from jaxtyping import install_import_hook

install_import_hook("dkt_lightning", "beartype.beartype")


def pytest_configure(config):
    import beartype

    # An int is a float, as it is to mypy.
    conf = beartype.BeartypeConf(is_pep484_tower=True)
    beartype.beartype = beartype.beartype(conf=conf)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DKT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("WANDB_MODE", raising=False)
        yield


@pytest.fixture(scope="session")
def data_dir():
    """The real benchmark data."""
    folder = Path(os.environ.get("DKT_DATA_DIR", "data")).absolute()
    if not (folder / "omniglot").is_dir():
        pytest.skip("needs the benchmark data: set DKT_DATA_DIR")
    return folder


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def dkt(capsys, monkeypatch, tmp_path):
    """The command line, run in this process and in an empty directory."""
    from dkt_lightning.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return run


class Command(subprocess.Popen):
    """A command in a process group of its own, as a shell would start it."""

    PATIENCE = 300

    def finish(self):
        """Its outcome, once it has ended and so has every process that it gave its output to."""
        out, err = self.communicate(timeout=self.PATIENCE)
        return Outcome(self.returncode, out, err)

    def until(self, condition):
        deadline = time.monotonic() + self.PATIENCE
        while not (found := condition()):
            assert self.poll() is None or condition(), self.finish()
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return found

    def started(self, folder, rank=0):
        """What a job of stand_in.py has noted, once it has."""
        self.until(Path(folder, f"started-{rank}.json").exists)
        return json.loads(Path(folder, f"started-{rank}.json").read_text())


@pytest.fixture
def python(monkeypatch, tmp_path):
    """Starts `python -m MODULE ...` in an empty directory, with extra environment variables (None removes one)."""
    monkeypatch.chdir(tmp_path)
    commands = []

    def start(*arguments, **variables):
        variables = {"PYTHONPATH": Path(__file__).parent, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": 1} | variables
        environment = {name: str(value) for name, value in (dict(os.environ) | variables).items() if value is not None}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        line = [sys.executable, "-m", *map(str, arguments)]
        commands.append(Command(line, env=environment, start_new_session=True, **pipes))
        return commands[-1]

    yield start
    for command in commands:
        if command.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(command.pid, signal.SIGKILL)
            command.wait()


@pytest.fixture
def program(tmp_path):
    """Writes a shell script that stands in for a program, and returns the PATH that finds it."""

    def write(name, script):
        (file := tmp_path / "bin" / name).parent.mkdir(exist_ok=True)
        file.write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)
        return f"{file.parent}{os.pathsep}{os.environ['PATH']}"

    return write


@pytest.fixture
def train(dkt, tmp_path):
    """A tiny `dkt train` that must succeed. Returns its results; the run is in `tmp_path / name`."""

    def run(*overrides, name="run"):
        tiny = ["train.episodes=4", "train.validations=1", "val.episodes=2", "test.episodes=3", "logger=csv"]
        given = {str(override).partition("=")[0] for override in overrides}
        tiny = [override for override in tiny if override.partition("=")[0] not in given]
        outcome = dkt("train", *tiny, *overrides, f"hydra.run.dir={tmp_path / name}")
        assert outcome.status == 0, outcome.err
        return json.loads((tmp_path / name / "results.json").read_text())

    return run


@pytest.fixture(scope="session")
def wandb_records():
    """Reads an offline run: a 7-byte header, then protobuf records in chunks within 32 KiB blocks."""
    from wandb.proto.wandb_internal_pb2 import Record

    def read(path):
        data, position, pending, records = Path(path).read_bytes(), 7, b"", []
        while position + 7 <= len(data):
            if (left := -position % 32768 or 32768) < 7:
                position += left
                continue
            _, length, kind = struct.unpack_from("<IHB", data, position)
            pending += data[position + 7 : position + 7 + length]
            position += 7 + length
            if kind in (1, 4):  # a whole record, or the last chunk of one
                records.append(Record.FromString(pending))
                pending = b""
        return records

    return read


@pytest.fixture(scope="session")
def mock_data(tmp_path_factory):
    """A data directory with every built-in dataset's layout, in miniature and made of noise."""
    import numpy as np
    from PIL import Image

    root, random = tmp_path_factory.mktemp("mock data"), np.random.default_rng(0)

    def write(folder, names, mode="L"):
        (root / folder).mkdir(parents=True)
        pattern = random.integers(200, size=(8, 8, 3))
        for name in names:
            pixels = (pattern + random.integers(56, size=(8, 8, 3))).astype("uint8")
            Image.fromarray(pixels).convert(mode).save(root / folder / name, "PNG")

    six = [f"{number}.png" for number in range(6)]
    alphabets = [
        "images_background/Greek",
        "images_background/Hebrew",
        "images_background/Latin",
        "images_evaluation/Keble",
    ]
    for folder in (f"omniglot/{alphabet}/character0{number}" for alphabet in alphabets for number in range(3)):
        write(folder, six)
    for label in range(62):
        write(f"emnist/{label}", six)
    for label in range(12):
        write(f"cub200_2010/images/{label + 1:03}.Bird", six, "RGB")
        write(f"mini-imagenet/{('train', 'val', 'test')[label % 3]}/n{label:08}", six, "RGB")
    poses = [f"{tilt:03}_{yaw:03}" for tilt in range(60, 121, 10) for yaw in range(0, 181, 10)]
    for name in ("AdamB", "JeffNG", "OngEJ", "AndreeaV", "RichardB", "SarahL", "TasosH", "YogeshR"):
        write(
            f"QMUL_360degreeViewSphere_FaceDatabase/Set1_Greyscale/{name}Grey", [f"{name}_{pose}.ras" for pose in poses]
        )
    sites = "Xloc,Yloc,Cd,Ni,Zn"
    for name, header, rows in [
        ("coal/data.csv", "", np.c_[random.poisson(0.5, 40), 25 + 50 * np.arange(40)]),
        ("jura/prediction.dat", sites, random.uniform(0, 5, (20, 5))),
        ("jura/validation.dat", sites, random.uniform(0, 5, (8, 5))),
        ("energy/ENB2012_data.csv", "x1,x2,x3,x4,x5,x6,x7,x8,y1,y2", random.uniform(0, 5, (20, 10))),
    ]:
        (root / "tables" / name).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(root / "tables" / name, rows, "%g", ",", header=header, comments="")
    (root / "MNIST/raw").mkdir(parents=True)
    for part in ("train", "t10k"):
        images, labels = random.integers(256, size=(20, 28, 28), dtype="uint8"), np.arange(20, dtype="uint8") % 10
        for name, values in (("images-idx3", images), ("labels-idx1", labels)):
            header = struct.pack(f">{1 + values.ndim}I", 0x800 + values.ndim, *values.shape)
            (root / f"MNIST/raw/{part}-{name}-ubyte").write_bytes(header + values.tobytes())
    return root


@pytest.fixture(scope="session")
def small_images(mock_data):
    """Overrides that fit an image benchmark to `mock_data`."""
    return [f"data_dir={mock_data}", "dataset.image_size=32", "shots.way=2", "shots.query=1", "shots.train_query=1"]


@pytest.fixture(scope="session")
def compose():
    """The resolved config of some overrides."""
    import hydra

    from dkt_lightning import options
    from dkt_lightning.cli import launch
    from dkt_lightning.cli.overrides import quote_paths

    def run(*overrides):
        launch.register_resolvers()
        with hydra.initialize_config_dir(str(options.CONF), version_base="1.3"):
            return launch.resolve(hydra.compose("config", [quote_paths(each, False) for each in overrides]), {})

    return run


@pytest.fixture
def seeded_float64():
    import torch

    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)
