"""How a metric, a condition and a score are written."""

from math import floor, isfinite, log10

METRICS = {"accuracy": "Accuracy", "coverage95": "95% coverage", "brier": "Brier"}
PERCENTAGES = ("accuracy", "coverage95", "ece", "mce")
CONDITIONS = {"test": "test", "val": "validation"}
BLANK = "-"


def metric_title(metric: str) -> str:
    base = metric.removesuffix("_raw")
    name = METRICS.get(base, base.upper() if len(base) <= 4 else base)
    return name + " raw" * (base != metric) + " (%)" * (base in PERCENTAGES)


def in_units(value: float, metric: str) -> float:
    return 100 * value if metric.removesuffix("_raw") in PERCENTAGES else value


def number(value: float, metric: str, like: float | None = None, sign: str = "") -> str:
    """Percentages have two decimals. The rest have three digits, or the decimals of the score `like`."""
    if not isfinite(value):
        return BLANK
    if metric.removesuffix("_raw") in PERCENTAGES:
        return f"{100 * value:{sign}.2f}"
    size = abs(like if like and isfinite(like) else value) or 1
    if not 1e-5 <= size < 1e7:
        return f"{value:{sign}.2e}"
    return f"{value:{sign}.{max(0, 2 - floor(log10(size)))}f}"


def with_spread(mean: float, spread: float, metric: str, like: float | None = None, sign: str = "") -> str:
    text = number(mean, metric, like, sign)
    return f"{text} ± {number(spread, metric, like or mean)}" if isfinite(spread + mean) else text


def condition_title(condition: str) -> str:
    split, *rest = condition.split("_")
    return " ".join([CONDITIONS.get(split, split), *rest])
