"""Tables as plain text, Markdown and LaTeX. In each, a name from a user stays text."""

import re
from collections.abc import Callable, Sequence

from dkt_lightning.reporting.tables import Cell, Table
from dkt_lightning.text import printable

LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*-`'"}  # braces stop ligatures, and `\\` from taking an argument
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"±": r"$\pm$", "Δ": r"$\Delta$", "·": r"$\cdot$", "†": r"$^\dagger$"}
)


def markdown_text(text: str) -> str:
    """An underscore between two letters means nothing in Markdown, and is left for the source's reader."""
    return re.sub(r"([\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", printable(text))


def latex_text(text: str) -> str:
    return printable(text).translate(LATEX)


def as_text(table: Table) -> str:
    header, rows, references = _grid(table, printable, "{}", narrow=True)
    lines = ["  ".join(line).rstrip() for line in _padded([header, *rows, *references])]
    lines.insert(1, "-" * len(lines[0]))
    return "\n".join([printable(table.title), *lines, *map(printable, table.notes)])


def as_markdown(table: Table) -> str:
    header, rows, references = _grid(table, markdown_text, "**{}**", narrow=False)
    lines = _padded([header, *rows, *references])
    lines.insert(1, ["-" * len(lines[0][0]), *("-" * (len(cell) - 1) + ":" for cell in lines[0][1:])])
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join([f"## {markdown_text(table.title)}", body, *map(markdown_text, table.notes)])


def as_latex(table: Table, key: str) -> str:
    """A float for `booktabs`, scaled down by `graphicx` if it is wider than the text."""
    header, *blocks = _grid(table, latex_text, "\\textbf{{{}}}", narrow=True)
    body = "\\midrule\n".join(
        "".join(" & ".join(line) + " \\\\\n" for line in block) for block in ([header], *blocks) if block
    )
    caption = latex_text(" ".join([f"{table.title}.", *table.notes, key]).strip())
    return (
        f"\\begin{{table}}\n\\centering\n\\caption{{{caption}}}\n"
        "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%\n"
        f"\\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}\n\\toprule\n{body}\\bottomrule\n"
        "\\end{tabular}}\n\\end{table}"
    )


def _grid(
    table: Table, escape: Callable[[str], str], bold: str, narrow: bool
) -> tuple[list[str], list[list[str]], list[list[str]]]:
    shown = [i for i, name in enumerate(table.header) if not (narrow and name in table.details)]

    def line(cells: Sequence[Cell]) -> list[str]:
        return [(bold if cells[i].best else "{}").format(escape(cells[i].text)) for i in shown]

    header = [escape(table.header[i]) for i in shown]
    return header, [line(row) for row in table.rows], [line(row) for row in table.references]


def _padded(lines: list[list[str]]) -> list[list[str]]:
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    return [[name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])] for name, *cells in lines]
