"""Every block of every page runs, at a tiny budget, or is checked and has its reason here.

A page is read from top to bottom in a folder of its own, which holds the files of examples/sample_data.py and `RUN`,
a small model of Omniglot to EMNIST. The benchmarks are `mock_data`.
"""

import importlib
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from itertools import groupby
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from markdown_it import MarkdownIt

from dkt_lightning.cli.main import main
from dkt_lightning.cli.overrides import OVERRIDE, key_of, quote_paths

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

SHOWN = ("text", "math", "csv", "json", "bibtex")  # output and formulas, which hold nothing to run
TINY = ["train.episodes=2", "train.epochs=null", "train.validations=1", "val.episodes=2", "test.episodes=2"]
ON_MOCK_IMAGES = ["dataset.image_size=32", "shots.way=2", "shots.train_way=2", "shots.query=1", "shots.train_query=1"]

# Overrides that are composed with the rest. The command then runs without them.
LEFT_OUT = {
    r"^\+*device(=|\.processes|\.timeout)": "needs a GPU, or starts ranks that each import torch",
    r"^\+*hydra[./](launcher|sweeper)": "needs a cluster, or starts processes that each import torch",
    r"^\+*logger": "may need an account",
}
# `dkt` commands whose arguments are only composed or parsed.
NOT_RUN = {
    r"\b(hf|timm):|backbone=(hf|timm)": "downloads a network; test_pretrained.py runs local ones",
    r"^data prepare": "downloads a dataset; test_data_command.py serves its own",
}
WORK = {"predict": "dkt_lightning.prediction.job.predict", "data": "dkt_lightning.cli.data.prepare"}
# Other programs. None is run, and `Reader.check` looks for the targets, scripts, flags and extras that they name.
PROGRAMS = {
    "make": "installs, or takes minutes",
    "python": "a benchmark takes minutes, and test_examples.py runs the examples",
    "pytest": "would run the suite within itself",
    "pip": "downloads; test_install.py installs the package",
    "source": "the tests are already in their environment",
    "wandb": "needs an account",
    **dict.fromkeys(("sbatch", "srun", "squeue", "scancel", "torchrun"), "needs a cluster; a `dkt` command in it runs"),
}
PYTHON_ELSEWHERE = {"python.md": "test_estimators.py runs it, and looks at the results"}


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def inline(page, kind):
    return [child for token in parse(page) for child in token.children or [] if child.type == kind]


def anchors(page):
    """As GitHub makes them."""
    tokens = parse(page)
    titles = [tokens[place + 1].content for place, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def matches(patterns, text):
    return any(re.search(pattern, text) for pattern in patterns)


def values_of(override):
    """One override for each value of a sweep's axis, or for an interval's ends."""
    parsed = OverridesParser.create().parse_override(quote_paths(override, sweep=True))
    if not parsed.is_sweep_override():
        return [override]
    values = (
        [parsed.value().start, parsed.value().end] if parsed.is_interval_sweep() else parsed.sweep_string_iterator()
    )
    return [f"{override.partition('=')[0]}={value}" for value in values]


class Reader:
    """Does what a page says."""

    def __init__(self, dkt, compose, monkeypatch):
        self.run, self.compose, self.monkeypatch = dkt, compose, monkeypatch
        self.names, self.variables = {}, {}

    def block(self, language, code):
        if language in ("python", "yaml") and (named := re.match(r"# (\S+\.(py|yaml))\n", code)):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(code, encoding="utf-8")
            importlib.invalidate_caches()
        elif language == "python":
            exec(re.sub(r"\b(episodes|steps)=[\d_]+", r"\1=4", code), self.names)
        elif language in ("sh", "bash"):
            subprocess.run(["bash", "-n"], input=code, text=True, check=True)  # the syntax alone
            for line in code.replace("\\\n", " ").splitlines():
                line = re.sub(r"\$\{?(\w+)\}?", lambda use: self.variables.get(use[1], use[0]), line)
                for joins, words in groupby(shlex.split(line, comments=True), "&&".__eq__):
                    if not joins:
                        self.command([word for word in words if word != "export"])
        else:
            assert language in SHOWN and not re.search(r"^dkt (train|evaluate|predict|report|data) ", code, re.M), (
                f"Nothing runs this block. Fence it as sh or python, start a yaml block with `# FILE.yaml`, or if it "
                f"is only shown, fence it as one of {SHOWN}."
            )

    def command(self, words):
        while words and (assigned := re.fullmatch(r"(\w+)=(.*)", words[0])):
            self.variables[assigned[1]], words = assigned[2], words[1:]
            if assigned[1] == "PYTHONPATH":  # no other variable reaches the environment
                sys.path.append(str(Path(assigned[2]).absolute()))
        if not words:
            return
        program = Path(words[0]).name
        if starts := [place for place, word in enumerate(words) if Path(word).name in ("dkt", "dkt_lightning")]:
            self.dkt(*words[starts[0] + 1 :])
        elif program == "cd":
            os.chdir(words[1])
        elif words[:2] == ["python", "examples/sample_data.py"]:
            write_samples(*words[2:])
        else:
            self.check(program, words[1:])

    def check(self, program, arguments):
        assert program in PROGRAMS, f"`{program}` is neither run nor excused. Add it to PROGRAMS, with the reason."
        if program == "make":
            subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
        elif program == "python":
            script = (ROOT / arguments[0]).read_text(encoding="utf-8")
            flags = [word.partition("=")[0] for word in arguments if word.startswith("--")]
            assert [flag for flag in flags if f'"{flag}"' not in script] == [], f"{arguments[0]} lacks these flags"
        elif program in ("pytest", "sbatch"):
            files = [word.partition("::")[0] for word in arguments if word.startswith(("tests/", "examples/"))]
            assert [file for file in files if not (ROOT / file).exists()] == []
            self.compose(*filter(OVERRIDE.fullmatch, arguments))
        elif program == "pip":
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
            assert set(re.findall(r"[\[,](\w+)(?=[],])", " ".join(arguments))) <= set(extras)

    def dkt(self, command, *arguments):
        excused = matches(NOT_RUN, " ".join([command, *arguments]))
        if command in ("train", "evaluate") and not any(word.startswith("resume=") for word in arguments):
            arguments = self.smallest(command, arguments)
            if excused:
                return
        with self.monkeypatch.context() as patch:
            if excused:
                patch.setattr(WORK[command], lambda *_: "")
            try:
                outcome = self.run(command, *arguments, *(["--wandb=disabled"] if command == "report" else []))
            except SystemExit as end:  # from argparse, after --help or a wrong flag
                assert not end.code, f"`dkt {command}` does not take {arguments}"
            else:
                assert outcome.status == 0, f"dkt {command} {shlex.join(arguments)}\n{outcome.err}"

    def smallest(self, command, arguments):
        """Compose every value of every axis, and return the arguments of the first job, at a tiny budget."""
        flags = [word for word in arguments if not OVERRIDE.fullmatch(word)]
        overrides = [word for word in arguments if OVERRIDE.fullmatch(word)]
        axes = [values_of(each) if {"-m", "--multirun"} & set(flags) else [each] for each in overrides]
        own = [f"hydra.searchpath=['file://{Path(flag).absolute()}']" for flag in flags if Path(flag).is_dir()]
        from_model = ("dataset.",) if command == "evaluate" and "dataset" not in map(key_of, overrides) else ()
        for job in reversed(range(max(map(len, axes), default=1))):
            overrides = [axis[job % len(axis)] for axis in axes]
            config = self.compose(*own, *(each for each in overrides if not each.startswith(from_model)))
        if command == "evaluate":
            budget = ["test.episodes=2", "shots.query=1"]
        elif config["method"]["name"] == "latent_gp":
            budget = [*TINY, "method.inducing=8"]
        else:
            mocked = "image_size" in config["dataset"] and config["dataset"]["name"] not in ("folder", "table")
            budget = TINY + ON_MOCK_IMAGES * mocked
        replaced = set(map(key_of, budget))
        kept = [each for each in overrides if key_of(each) not in replaced and not matches(LEFT_OUT, each)]
        return [*flags, *kept, *budget, "device=cpu", "logger=csv"]


def write_samples(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["sample_data.py", *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples/sample_data.py"), run_name="__main__")


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, mock_data):
    folder = tmp_path_factory.mktemp("manual")
    write_samples(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DKT_DATA_DIR", str(mock_data))
        patch.setattr("dkt_lightning.run.draw_figures", lambda *_: [])  # slow, and drawn in test_train.py
        run = ["dataset=omniglot_emnist", *TINY, *ON_MOCK_IMAGES, "logger=csv", f"hydra.run.dir={folder / 'RUN'}"]
        assert main(["train", *run]) == 0
        yield folder


@pytest.fixture
def reader(dkt, compose, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return Reader(dkt, compose, monkeypatch)


@each_page
def test_blocks(page, reader, prepared, tmp_path):
    if page.name != "tutorial.md":  # which starts from nothing
        shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    blocks = [token for token in parse(page) if token.type in ("fence", "code_block")]
    for place, block in enumerate(blocks):
        try:
            if not (block.info == "python" and page.name in PYTHON_ELSEWHERE):
                reader.block(block.info, block.content)
            if named := re.match(r"# (\S+\.(py|yaml))\n", block.content):
                used = any(Path(named[1]).stem in later.content for later in blocks[place + 1 :])
                assert used, f"No later block uses {named[1]}."
        except Exception as error:
            error.add_note(f"In the block at {page.name}:{block.map[0] + 1}")
            raise
    configs = [json.loads(file.read_text("utf-8"))["config"] for file in tmp_path.rglob("results.json")]
    for group in ("kernel", "likelihood", "method", "backbone"):  # a part of the page's own was really trained
        trained = {config[group]["name"] for config in configs if config[group]}
        assert {file.stem for file in tmp_path.glob(f"*/{group}/*.yaml")} <= trained


@each_page
def test_commands_within_sentences(page, reader):
    """These are checked and not run. One with a placeholder in it, such as <name> or ..., is passed over."""
    for code in sorted({token.content for token in inline(page, "code_inline")}):
        if found := re.fullmatch(r"(?:\w+=\S+ )*(make|python|pip|pytest|dkt train) ([^<>]+)", code):
            if "..." in code or "resume=" in code or "--config-dir" in code:
                continue
            if found[1] == "dkt train":
                reader.smallest("train", shlex.split(found[2]))
            else:
                reader.check(found[1], shlex.split(found[2]))


@each_page
def test_links(page):
    targets = [token.attrs["href"] for token in inline(page, "link_open")]
    targets += [token.attrs["src"] for token in inline(page, "image")]
    broken = []
    for target in (target for target in targets if not re.match(r"https?:", target)):
        name, _, anchor = target.partition("#")
        file = page.parent / name if name else page
        if not file.exists() or (anchor and anchor not in anchors(file)):
            broken.append(target)
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = {token.attrs["href"].partition("#")[0] for token in inline(PAGES[0], "link_open")}
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in linked] == []


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("", "dkt train dataset=sines"),
        ("text", "dkt train dataset=sines"),
        ("yaml", "kernel: rbf"),
        ("sh", "unheard-of --flag"),
        ("sh", "dkt train -m kernel=rbf,gone"),
        ("sh", "dkt train backbone=hf backbone.gone=1"),
        ("sh", "dkt predict hf:name --query . --out a.csv --gone"),
        ("sh", "dkt report gone --out report"),
        ("sh", "make gone"),
        ("sh", "python benchmarks/speed.py --gone"),
        ("sh", "pip install '.[gone]'"),
    ],
)
def test_a_wrong_block_fails(reader, language, code):
    with pytest.raises((AssertionError, HydraException, subprocess.CalledProcessError)):
        reader.block(language, code)
