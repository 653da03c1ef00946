"""Splits and episodes of a table, its kernel, and `dataset=table` from end to end."""

import json

import gpytorch
import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from dkt_lightning import options
from dkt_lightning.assembly import assemble
from dkt_lightning.data.draws import Draws
from dkt_lightning.data.tables.encoding import Encoding
from dkt_lightning.data.tables.pools import ColumnPool
from dkt_lightning.data.tables.source import split_tasks, table
from dkt_lightning.data.tables.tasks import LabelTasks, RegressionTasks
from dkt_lightning.episode import Shots, observed
from dkt_lightning.errors import UserError
from dkt_lightning.gp.trend import Trend
from dkt_lightning.model_file import load_model

DRAWS = Draws.of(0, "test", torch.arange(300))


def row_numbers(count):
    return ColumnPool(torch.arange(count).float().unsqueeze(-1))


def real_rows(x, y, mask):
    return [rows[real.any(-1), 0].long().tolist() for rows, real in zip(x, observed(y, mask), strict=True)]


def support_and_query(episode):
    support = real_rows(episode.support_x, episode.support_y, episode.support_mask)
    return zip(support, real_rows(episode.query_x, episode.query_y, episode.query_mask), strict=True)


@pytest.fixture
def lines(tmp_path):
    """20 tasks of y = offset + slope x + noise of deviation 50, with a class label and awkward units."""
    rng = np.random.default_rng(0)
    task = np.arange(20).repeat(rng.integers(14, 25, 20))
    x, (offset, slope) = rng.normal(size=(2, len(task))), rng.normal(size=(2, 20))[:, task]
    y = 500 * (offset + slope * x[0] + 0.1 * rng.normal(size=len(task))) + 1e6
    label = [f"{name}{'ab'[side]}" for name, side in zip(task, 1 * (x[0] > 0), strict=True)]
    frame = pd.DataFrame({"site#": task, "x": 1e-5 * x[0], "idle": 1e9 + x[1], "y": y, "label": label})
    frame.to_csv(tmp_path / "lines.csv", index=False)
    return frame, str(tmp_path / "lines.csv")


def test_an_episode_holds_distinct_rows_of_one_task_whatever_its_size():
    tasks = np.random.default_rng(0).permutation(np.arange(4).repeat([2, 4, 9, 600]))
    y = torch.arange(len(tasks)).float().unsqueeze(-1).expand(-1, 2)
    split = RegressionTasks(row_numbers(len(tasks)), "", tasks, y, torch.ones_like(y, dtype=torch.bool))
    episode, counts = split.sample(DRAWS, split.fit(Shots(1, 5, 100))), {}
    for support, query in support_and_query(episode):
        (task,) = set(tasks[support + query])
        assert len(set(support + query)) == len(support + query)
        counts[task] = len(support), len(query)
    assert counts == {0: (1, 1), 1: (3, 1), 2: (5, 4), 3: (5, 100)}
    assert_close(episode.y[..., :1], episode.x)
    assert len(episode.x.unique()) == len(tasks)


def test_missing_outputs_are_masked():
    seen = torch.tensor([[True, False], [True, True], [False, True]] * 2)
    split = RegressionTasks(row_numbers(6), "", np.arange(6) // 3, torch.zeros(6, 2), seen)
    episode = split.sample(DRAWS, split.fit(Shots(1, 10, 10)))
    assert episode.support_y.shape[1] == 2
    assert_close(episode.mask, seen[episode.x[..., 0].long()])


def test_a_column_of_an_episode_is_one_class_of_one_task():
    tasks, labels = np.array(list("AAAAAAAAABBBBBBB")), np.array(list("ppqqqrrrrppppsss"))
    split = LabelTasks(row_numbers(16), "", tasks, labels)
    episode, pairs = split.sample(DRAWS, split.fit(Shots(5, 2, 5))), set()
    for rows, y, (support, query) in zip(episode.x[..., 0].long(), episode.y, support_and_query(episode), strict=True):
        assert len(set(tasks[rows])) == 1
        assert len(set(support + query)) == len(support + query)
        assert set(labels[support]) == set(labels[query])
        pairs.add("".join("".join(set(labels[rows[column == 1]])) for column in y.T))
    assert pairs == {"pq", "qp", "pr", "rp", "qr", "rq", "ps", "sp"}
    rows = split.rows(DRAWS)
    assert list(np.array(list("pqrs"))[rows.y.argmax(-1)]) == list(labels[rows.x[:, 0].long()])


@pytest.mark.parametrize(("count", "sizes"), [(3, [1, 1, 1]), (42, [26, 8, 8])])
def test_splits_partition_the_tasks_in_any_order(count, sizes):
    names, shares = [str(name) for name in range(count)], {"val": 0.2, "test": 0.2}
    splits = split_tasks(names, shares, 0)
    assert [len(splits[split]) for split in ("train", "val", "test")] == sizes
    assert sorted(name for split in splits.values() for name in split) == sorted(names)
    assert splits == split_tasks(names[::-1], shares, 0)
    assert any(splits != split_tasks(names, shares, seed) for seed in (1, 2))


def test_scaling_is_learned_on_training_tasks_and_then_kept(lines):
    frame, path = lines
    spec = table(path, "SITE#", "y", "label").spec
    train = split_tasks([str(task) for task in range(20)], {"val": 0.2, "test": 0.2}, 0)["train"]
    rows = frame[frame["site#"].astype(str).isin(train)]
    assert spec.preprocessing["target_scale"] == pytest.approx([rows.y.std(ddof=0)])
    assert Encoding.of(spec).columns[0].mean == pytest.approx(rows.x.mean())
    again = table(path, split_seed=1, test_share=1, trained=spec)
    assert again.spec == spec
    assert again.splits["test"]().examples == len(frame)


def test_rows_left_out_are_reported(lines, caplog):
    frame, path = lines
    frame.loc[3, "y"], frame.loc[5, "site#"] = np.nan, 99
    frame.to_csv(path, index=False)
    source = table(path, "site#", "y", "label")
    assert sum(split().examples for split in source.splits.values()) == len(frame) - 2
    assert "with no target (row 5)" in caplog.text
    assert "alone in their task (row 7)" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": None}, "needs one task column"),
        ({"task": "site"}, """Did you mean 'site#'.*Hydra's quotes.*"dataset.task='site#'\""""),
        ({"target": None}, "Set dataset.target"),
        ({"exclude": ["idel"]}, "dataset.exclude.*Did you mean 'idle'"),
        ({"task": "x"}, "0 usable task"),
        ({"target": ["y", "label"]}, "column 'label'.*not a number"),
        ({"target": ["y", "label"], "kind": "classification"}, "takes one target"),
        ({"test_share": 0.8}, "leave a share for training"),
    ],
)
def test_a_wrong_setting_is_named(lines, changes, message):
    with pytest.raises(UserError, match=message):
        table(lines[1], **{"task": "site#", "target": "y"} | changes)


def test_the_trend_kernel_is_gpytorchs_sum():
    torch.manual_seed(0)
    kernel, x = Trend(3), torch.randn(2, 5, 3)
    for parameter in kernel.parameters():
        parameter.data.normal_()
    smooth, linear = gpytorch.kernels.MaternKernel(ard_num_dims=3), gpytorch.kernels.LinearKernel(ard_num_dims=3)
    smooth.lengthscale, linear.variance = kernel.lengthscale, kernel.slopes
    expected = kernel.offset + linear(x).to_dense() + kernel.outputscale * smooth(x).to_dense()
    assert_close(kernel(x).to_dense(), expected, atol=1e-4, rtol=1e-4)
    assert_close(kernel(x, diag=True), expected.diagonal(dim1=1, dim2=2), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("target", "exclude"), [("y", "label"), ("label", "y")])
def test_a_step_never_waits_for_the_host(lines, target, exclude):
    source, names = table(lines[1], "site#", target, exclude), set()
    chosen = {"method": "dkt", "backbone": "columns", "kernel": "trend", "likelihood": "gaussian"}
    chosen |= {"inference": "exact", "objective": "marginal"}
    method = assemble({group: options.builtin(group, name) for group, name in chosen.items()}, source.spec)
    tasks = source.splits["train"]()
    shots = tasks.fit(Shots(5, 10, 20))

    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            names.add(func.overloadpacket.__name__)
            return func(*args, **(kwargs or {}))

    with Operations():
        method.loss(tasks.sample(DRAWS, shots)).backward()
    assert {"topk", "linalg_cholesky_ex"} <= names
    assert not names & {"_local_scalar_dense", "nonzero", "masked_select", "equal", "lift_fresh"}


def test_the_defaults_reach_the_noise_in_the_targets_units(lines, train, dkt, tmp_path):
    data = "dataset=table", f"dataset.path={lines[1]}", "dataset.task='site#'"
    scores = train(*data, "dataset.target=y", "dataset.exclude=label", "train.episodes=800", "test.episodes=100")[
        "test"
    ]
    assert 0.8 * 50 < scores["mse"]["mean"] ** 0.5 < 1.6 * 50
    assert scores["coverage95"]["mean"] > 0.9

    outcome = dkt("evaluate", f"model={tmp_path / 'run'}", "logger=csv", "hydra.run.dir=again")
    assert outcome.status == 0, outcome.err
    assert json.loads((tmp_path / "again/results.json").read_text())["test"] == scores


def test_the_defaults_classify_when_each_task_has_its_own_labels(lines, train):
    data = "dataset=table", f"dataset.path={lines[1]}", "dataset.task='site#'"
    results = train(*data, "dataset.target=label", "dataset.exclude=y", "train.episodes=400", "test.episodes=100")
    assert results["test"]["accuracy"]["mean"] > 0.9


def test_feature_transfer_starts_from_a_model_of_other_classes(lines, train, tmp_path):
    frame, path = lines
    frame[frame["site#"] < 10].to_csv(tmp_path / "fewer.csv", index=False)
    common = ["dataset=table", "dataset.task='site#'", "dataset.target=label", "dataset.exclude=y"]
    common += ["method=feature_transfer", "method.steps=1", "test.episodes=0", "val.episodes=1"]
    train(*common, f"dataset.path={path}")
    train(*common, "dataset.path=fewer.csv", "init_from=run", "train.lr=0", name="next")
    first, second = load_model("run").method, load_model("next").method
    assert (first.head.out_features, second.head.out_features) == (2 * 12, 2 * 6)
    assert_close(second.backbone.state_dict(), first.backbone.state_dict())
