"""The results table that a job prints."""

from pathlib import Path

from dkt_lightning.options import Config


def summarise(results: Config, directory: Path) -> str:
    """One column a condition, and one row a score, with the half-width of its 95% interval."""
    config = results["config"]
    conditions = [name for name in results if name.startswith("test")] or [name for name in ["val"] if name in results]
    metrics = dict.fromkeys(metric for name in conditions for metric in results[name] if metric != "accuracy_raw")
    rows = [
        ["", *conditions],
        *([metric, *(_cell(results[name].get(metric)) for name in conditions)] for metric in metrics),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

    parts = [config[group]["name"] for group in ("method", "backbone", "kernel") if config[group]]
    shots, train = config["shots"] | results["episodes"].get("test", {}), results["train"]
    size = f"{shots['way']}-way " * ("accuracy" in metrics) + f"{shots['shot']}-shot"
    split, trained = "test" if "test" in results else "val", f"on {train['episodes']:,} episodes"
    count, trivial = f"{config[split]['episodes']:,} episodes", ("is the support mean", "guesses")
    if sizes := results["data"].get("rows"):  # one dataset, without tasks
        size, trained = "without tasks", f"on {sizes.get('train', 0):,} rows for {train['episodes']:,} steps"
        count, trivial = f"{sizes.get(split, 0):,} rows", ("is the training mean", "names the commonest class")
    heading = f"{' / '.join(parts)} on {config['dataset']['name']}, {size}"
    if train["episodes"]:
        heading += f", trained {trained} in {train['seconds']:.1f} s"
    note = f"  Means over {count}, with 95% intervals. The trivial predictor {trivial['accuracy' in metrics]}."
    return "\n".join(["", heading, *([*table, note] if conditions else []), f"Saved in {directory}"])


def _cell(score: dict[str, float | None] | None) -> str:
    if score is None:
        return ""
    return _rounded(score["mean"], 4) + (f" +- {_rounded(score['ci95'], 2)}" if score["ci95"] is not None else "")


def _rounded(value: float | None, digits: int) -> str:
    """280, where the format alone would give 2.8e+02."""
    return "" if value is None else f"{float(f'{value:.{digits}g}'):.9g}"
