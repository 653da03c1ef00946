"""The manual's tables agree with what they describe: docs/config.md with conf/, and the equations with the code."""

import ast
import inspect
import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from dkt_lightning import options
from dkt_lightning.data.augment import Augment

ROOT = Path(__file__).parents[1]
UNLISTED = ("defaults", "hydra", "paper")  # Hydra's own, and the values that the paper's recipes pass to options
GROUPS = sorted(folder.name for folder in options.CONF.iterdir() if folder.is_dir() and folder.name not in UNLISTED)


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def table_rows(page):
    """Each row of each table, by the headings of its columns."""
    for table in re.findall(r"(?:^\|.*\n)+", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.MULTILINE):
        lines = ([cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in table.splitlines())
        header, _, *rows = lines
        yield from (dict(zip(header, row, strict=True)) for row in rows)


@dataclass
class Listed:
    key: str
    of: list[str]  # empty: wherever it occurs
    default: str


def listed_keys():
    rows = [row for row in table_rows("config.md") if "Key" in row]
    return [
        Listed(key, re.findall(r"\w+", row.get("Of", "")), row["Default"]) for row in rows for key in quoted(row["Key"])
    ]


def leaves(values, prefix=""):
    for key, value in (values or {}).items():
        if isinstance(value, dict) and not (prefix and "_target_" in value):
            yield from leaves(value, f"{prefix}{key}.")
        elif key not in ("name", "_target_", "defaults"):
            yield prefix + key, value


def keys_in_conf():
    """(key, value, group, option) for each value of each file. The last two are None for config.yaml."""
    for file in sorted(options.CONF.rglob("*.yaml")):
        group, _, option = file.relative_to(options.CONF).with_suffix("").as_posix().partition("/")
        text = file.read_text(encoding="utf-8")
        prefix = f"{group}." if option and "@package _global_" not in text else ""
        for key, value in leaves(yaml.safe_load(text), prefix):
            yield (key, value, group, option) if option else (key, value, None, None)


def report(problems):
    if problems:
        pytest.fail("In docs/config.md:\n" + "\n".join(dict.fromkeys(problems)), pytrace=False)


def test_every_option_is_listed():
    listed = {name for row in table_rows("config.md") for name in quoted(row.get("Option", ""))}
    real = {f"{group}={name}" for group in GROUPS for name in options.names(group)}
    missing = [f"Add `{name}` to the Option table under '## {name.split('=')[0]}'." for name in sorted(real - listed)]
    report(missing + [f"Remove `{name}`: conf/ has no such option." for name in sorted(listed - real)])


def test_every_key_is_listed_with_its_default():
    listed, problems = listed_keys(), []
    for key, value, group, option in keys_in_conf():
        if key.split(".")[0] in UNLISTED:
            continue
        defines = group is None or key.startswith(f"{group}.")  # rather than overriding another group's key
        rows = [row for row in listed if row.key.lstrip("+") == key or (not defines and row.key.startswith(f"{key}."))]
        own = [row for row in rows if not (defines and option and row.of) or option in row.of]
        shown = value if isinstance(value, str) else json.dumps(value)
        if not rows:
            of = f" {option if defines else 'ITS OPTIONS'} |" if group else ""
            problems.append(f"Add the row: | `{key if defines else '+' + key}` |{of} `{shown}` | MEANING |")
        elif not own:
            problems.append(f"Add {option} to the Of column of `{key}`, whose default there is `{shown}`.")
        elif defines and "${" not in shown and not any(states(row.default, value) for row in own):
            problems.append(f"The Default of `{key}` should say `{shown}`{f', for {option}' if option else ''}.")
    report(problems)


def states(cell, value):
    return value in (None, "???") if cell == "required" else value in map(yaml.safe_load, quoted(cell))


def test_every_listed_key_exists():
    real = {(key, option) for key, _, group, option in keys_in_conf() if not group or key.startswith(f"{group}.")}
    problems = []
    for row in listed_keys():
        group, _, name = row.key.lstrip("+").partition(".")
        if row.key.startswith("+dataset.augment."):
            lacking = [] if hasattr(Augment, name.removeprefix("augment.")) else ["Augment"]
        elif row.key.startswith("+"):
            targets = {option: options.target(group, {"name": option}) for option in row.of or options.names(group)}
            lacking = [option for option, target in targets.items() if name not in inspect.signature(target).parameters]
        elif row.of:
            lacking = [option for option in row.of if (row.key, option) not in real]
        else:
            lacking = [] if row.key in dict(real) else ["conf/"]
        problems += [f"{owner} has no key `{row.key}`. Take it out of Of, or remove the row." for owner in lacking]
    report(problems)


def defined_in(node, prefix=""):
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef):
            yield prefix + child.name
            yield from defined_in(child, f"{prefix}{child.name}.")


@pytest.mark.parametrize("page", ["method.md", "extending.md", "likelihoods.md"])
def test_a_linked_name_is_defined_in_its_file(page):
    links = re.findall(r"\[`([\w.]+)`]\(\.\./(src/\S+?\.py)\)", (ROOT / "docs" / page).read_text(encoding="utf-8"))
    trees = {file: ast.parse((ROOT / file).read_text(encoding="utf-8")) for _, file in links}
    assert links and [(name, file) for name, file in links if name not in defined_in(trees[file])] == []


def test_each_of_the_papers_equations_leads_to_code():
    rows = {row["Equation"]: row["Code"] for row in table_rows("method.md") if "Equation" in row}
    assert list(rows) == ["1", "2", "3", "4", "5", "6a", "6b", "7", "8"]
    assert all("](../src/" in code for code in rows.values())
