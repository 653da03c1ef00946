"""Images read ahead from the file give the run that images in memory give."""

from contextlib import closing
from pathlib import Path
from unittest import mock

import psutil
import pytest
import safetensors.torch
import torch

from dkt_lightning import run
from dkt_lightning.data import image_store, streaming
from dkt_lightning.data.class_tasks import ClassTasks
from dkt_lightning.data.draws import Draws
from dkt_lightning.data.image_format import ImageFormat
from dkt_lightning.data.image_store import ImagePool
from dkt_lightning.episode import Shots

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)]


def tasks(streamed):
    pool = ImagePool(torch.arange(40 * 16).view(40, 4, 4, 1).to(torch.uint8), ImageFormat(4, 1, margin=1.0))
    pool.streamed = streamed
    return ClassTasks(pool, "", dict.fromkeys("abcde", 8), "train").to(CPU)


def sample(tasks, step):
    return tasks.sample(Draws.of(0, "train", step.view(1)), Shots(3, 1, 2))


def test_each_step_gets_its_own_images_through_one_buffer():
    streamed, held, buffers = tasks(True), tasks(False), set()
    for step in streaming.ReadAhead(streamed, sample, CPU)(range(3, 20)):
        buffers.add(streamed.pool.staged.data_ptr())
        assert torch.equal(sample(streamed, torch.tensor(step)).x, sample(held, torch.tensor(step)).x)
    assert step == 19 and len(buffers) == 1 and streamed.pool.staged is None


def test_reading_runs_a_bounded_way_ahead():
    read, streamed = [], tasks(True)

    def noted(tasks, step):
        read.append(int(step))
        return sample(tasks, step)

    with closing(streaming.ReadAhead(streamed, noted, CPU)(range(100))) as steps:
        assert next(steps) == 0
    assert sorted(read) == list(range(1 + streaming.STEPS_AHEAD)) and streamed.pool.staged is None


@pytest.mark.parametrize(("free", "streams"), [(1000, True), (2000, False)])
def test_images_stream_if_they_take_over_half_of_the_free_memory(monkeypatch, free, streams):
    memory = psutil.virtual_memory()._replace(available=free)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert tasks(None).pool.streamed is streams


def test_the_host_waits_for_one_copy_to_the_gpu_before_it_starts_the_next():
    with mock.patch("torch.cuda.Event") as event:
        ahead = streaming.ReadAhead(tasks(True), sample, torch.device("cuda"))
    ahead.device = CPU
    assert list(ahead(range(2))) == [0, 1]
    assert [name for name, *_ in event.return_value.method_calls] == ["synchronize", "record"] * 2


def test_a_store_larger_than_the_memory_is_streamed(monkeypatch, tmp_path):
    """The store is a sparse file, which takes no room."""
    image, memory = ImageFormat(1024, 1, margin=1.0), psutil.virtual_memory().total + psutil.swap_memory().total
    paths = [Path(__file__)] * (memory // 1024**2 + 2)

    def decode_into(file, *_):
        with file.open("wb") as store:
            store.seek(len(paths) * 1024**2 - 1)
            store.write(b"\x07")

    monkeypatch.setenv("DKT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(image_store, "_decode_into", decode_into)
    monkeypatch.setattr("shutil.disk_usage", lambda _: mock.Mock(free=2 * memory))
    pool = ImagePool(image_store.decode_images(paths, image), image).to(CPU)
    next(tmp_path.glob("*.bytes")).unlink()
    assert pool.streamed and pool.pixels[-1].sum() == 7


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("overrides", ["dataset=cub", "dataset=cub method=baseline_pp", "table", "dataset=mnist"])
def test_a_streamed_run_has_the_same_weights(train, small_images, mock_data, monkeypatch, overrides, device):
    if device == "gpu" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    monkeypatch.setattr(run, "draw_figures", lambda *_: [])
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    stage, staged = streaming.ReadAhead._stage, []
    monkeypatch.setattr(streaming.ReadAhead, "_stage", lambda *arguments: staged.append(stage(*arguments)))
    common = [*overrides.split(), *small_images]
    if overrides == "table":
        images = sorted(mock_data.glob("emnist/?/*.png"))
        rows = [f"{image.parent.name},{image},{place % 7},{place % 5 + 0.5}" for place, image in enumerate(images)]
        Path("table.csv").write_text("\n".join(["task,photo,dose,y", *rows]))
        common = ["dataset=table", "dataset.path=table.csv", "dataset.task=task", "dataset.target=y", "shots=1shot"]
        common += ["train.episodes_per_step=2", "shots.query=2", "shots.train_query=2"]
    elif overrides == "dataset=mnist":
        common = [overrides, small_images[0], "method.inducing=8", "method.batch_rows=6"]
    common += [f"device={device}", "train.episodes=12", "train.logs=2", "test.episodes=0", "device.bf16=false"]
    train(*common, name="held")
    assert not staged
    results = train(*common, "device.stream=true", name="streamed")
    assert staged and (device == "cpu" or overrides != "dataset=cub" or results["train"]["captured"])
    weights = [safetensors.torch.load_file(f"{name}/model.safetensors") for name in ("held", "streamed")]
    torch.testing.assert_close(*weights, rtol=0, atol=0 if device == "cpu" else 1e-3)
