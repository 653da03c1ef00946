"""Failures that the command line reports as a short message, without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in a file, a key or a combination of options. The message names it, and the fix."""


class NonFiniteError(UserError):
    """Training or prediction produced NaN or infinity. The message names where it arose."""


class DiskFullError(UserError, OSError):
    """A file could not be written for lack of room. The message names it."""


class LostRankError(UserError):
    """Another process of the run has gone. The run can be continued."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known word nearest to `word`, or else lists the first few."""
    choices = sorted(known)
    if close := difflib.get_close_matches(word, choices, n=1, cutoff=0.7):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(choices[:24])}{', ...' if len(choices) > 24 else '.'}"


def require_positive(group: str, **values: float | None) -> None:
    """Refuse any of a config group's `values` that is set and not above zero."""
    for key, value in values.items():
        if value is not None and not value > 0:
            raise UserError(f"{group}.{key} must be above 0, not {value}.")
