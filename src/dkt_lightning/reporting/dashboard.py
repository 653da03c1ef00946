"""One self-contained page: its styles, script, charts and figures are all inside it."""

import os
from base64 import b64encode
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from io import BytesIO
from math import isfinite, sqrt
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from dkt_lightning.reporting import charts
from dkt_lightning.reporting.comparison import Benchmark
from dkt_lightning.reporting.naming import value_text, varying
from dkt_lightning.reporting.notation import metric_title, number
from dkt_lightning.reporting.runs import Run
from dkt_lightning.reporting.tables import KEY, Table

PIXEL_BUDGET = 150e6  # over all figures; each gets between the two limits below
MIN_PIXELS, MAX_PIXELS = 0.2e6, 1e6


@dataclass(frozen=True)
class Picture:
    name: str
    uri: str = ""  # empty if the file cannot be read
    size: tuple[int, int] = (0, 0)


def dashboard(
    overviews: Sequence[Table],
    tables: Mapping[Benchmark, Sequence[Table]],
    left_out: Sequence[Run],
    paths: Mapping[Path, str],
) -> str:
    counted = [run for benchmark in tables for row in benchmark.rows for run in row.runs]
    figures = {run: sorted(run.path.glob("**/figures/[!.]*.png")) for run in counted}
    pixels = min(max(PIXEL_BUDGET / max(1, sum(map(len, figures.values()))), MIN_PIXELS), MAX_PIXELS)
    with ThreadPoolExecutor() as pool:
        pictures = pool.map(lambda run: [_picture(file, run, pixels) for file in figures[run]], counted)
    sections = []
    for benchmark, group in tables.items():
        ranked = [row for condition in benchmark.conditions for row, _ in benchmark.ranked(condition)]
        rows = list(dict.fromkeys(ranked + benchmark.rows))
        sections.append(
            {
                "benchmark": benchmark,
                "tables": group,
                "rows": rows,
                "varying": varying([row.settings for row in rows]),
                "ablation": charts.ablation_charts(benchmark),
                "curves": charts.learning_curves(benchmark, rows),
                "reliability": charts.reliability_charts(benchmark, rows),
                "coverage": charts.coverage_charts(benchmark),
            }
        )
    style, script = (
        files(__package__).joinpath("page", name).read_text(encoding="utf-8") for name in ("page.css", "page.js")
    )
    environment = Environment(
        loader=PackageLoader(__package__, "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["finite"] = isfinite
    environment.filters |= {"value_text": value_text, "metric_title": metric_title, "number": number}
    page = environment.get_template("index.html.j2").render(
        overviews=overviews,
        sections=sections,
        counted=counted,
        left_out=left_out,
        paths=paths,
        pictures=dict(zip(counted, pictures, strict=True)),
        key=KEY,
        style=style,
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace").decode()  # a directory's name need not be valid Unicode


def short_paths(runs: Sequence[Run]) -> dict[Path, str]:
    """Each run's path below the directory that holds them all, so that a shared page shows no home."""
    root = os.path.commonpath([run.path.parent for run in runs])
    return {run.path: run.path.relative_to(root).as_posix() for run in runs}


def _picture(file: Path, run: Run, pixels: float) -> Picture:
    """Shrunk to `pixels` and recompressed, so that the page stays light with hundreds of runs."""
    name = "/".join(part for part in file.relative_to(run.path).with_suffix("").parts if part != "figures")
    try:
        with Image.open(file) as image:
            scale = sqrt(pixels / (image.width * image.height))
            image.thumbnail((image.width * scale, image.height * scale))
            image.save(buffer := BytesIO(), "WEBP", quality=80, method=1)
            return Picture(name, f"data:image/webp;base64,{b64encode(buffer.getvalue()).decode()}", image.size)
    except (OSError, ValueError, Image.DecompressionBombError):
        return Picture(name)
