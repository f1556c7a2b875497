"""Where a command's results go: checked before the work, and delivered together after it."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from ebshrink.errors import InputError
from ebshrink.io.atomic import STDOUT, all_or_none, atomic_path, check_writable, identity, is_stream
from ebshrink.io.writing import table_format, write_table
from ebshrink.report.terminal import text_table
from ebshrink.wording.sentence import sentence
from ebshrink.wording.words import printable

if TYPE_CHECKING:
    import pandas as pd

_PLOT_ENDINGS = (".png", ".svg", ".pdf")
_REPORT_ENDINGS = (".html", ".htm")
_TERMINAL_ROWS = 50


def check_outputs(inputs: Mapping[str, str], output: str | None, **others: str | None) -> None:
    """Refuse a destination that has the wrong ending, cannot be written, or is an input or another output."""
    table = STDOUT if output is None else output
    outputs = {"the table": table} | {f"--{option}": name for option, name in others.items() if name is not None}
    for name in outputs.values():
        check_writable(name)
    table_format(table)
    _check_ending("--plot", others.get("plot"), _PLOT_ENDINGS)
    if (report := others.get("report")) and not is_stream(report):
        _check_ending("--report", report, _REPORT_ENDINGS)
    _check_distinct(inputs, outputs)


@contextmanager
def delivered(notes: Iterable[str] = (), quiet: bool = False) -> Iterator[list[str]]:
    """Publish what the block writes, all or none, and then print the notes, which the block may add to."""
    told = list(notes)
    try:
        with all_or_none():
            yield told
    except BrokenPipeError:
        _tell([] if quiet else told)  # they apply just as much to the rows that `head` took
        raise
    _tell([] if quiet else told)


def put_table(frame: "pd.DataFrame", output: str | None, verbatim_labels: bool = False) -> list[str]:
    """Write the table to its file, to a pipe as CSV, or to a terminal for reading. Returns notes for the user."""
    if output is not None or not sys.stdout.isatty():
        return [*map(sentence, write_table(frame, output or STDOUT, verbatim_labels))]
    click.echo(text_table(frame, _TERMINAL_ROWS, shutil.get_terminal_size().columns))
    if len(frame) > _TERMINAL_ROWS:
        click.echo("-o FILE or a pipe gets every row.")
    return []


def put_json(content: object, path: str) -> None:
    """Write a JSON file."""
    with atomic_path(path) as draft:
        draft.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def shows_progress(quiet: bool) -> bool:
    """Whether someone is there to watch a progress bar."""
    return not quiet and sys.stderr.isatty()


def _tell(notes: list[str]) -> None:
    lines = [printable(note) for note in notes]
    if lines and sys.stderr.isatty():
        width = min(shutil.get_terminal_size().columns, 110)
        wrapper = textwrap.TextWrapper(width, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False)
        lines = ["", *map(wrapper.fill, lines)]
    for line in lines:
        click.echo(line, err=True)


def _check_ending(option: str, name: str | None, endings: tuple[str, ...]) -> None:
    if name is not None and not name.lower().endswith(endings):
        raise InputError(f"Cannot write {option} to {name!r}: the name must end in one of {', '.join(endings)}.")


def _check_distinct(inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    sources = {identity(name, descriptor=0): role for role, name in inputs.items()}
    earlier: list[tuple[str, str]] = []
    for role, name in outputs.items():
        where = "standard output" if name == STDOUT else repr(name)
        file = identity(name)
        if file is not None and file in sources:
            raise InputError(f"Cannot write {role} to {where}: that is {sources[file]}, which would be lost.")
        for other_role, other in earlier:
            overwrites = file is not None and file == identity(other) and not (is_stream(name) and is_stream(other))
            if overwrites or name == other == STDOUT:
                raise InputError(f"Cannot write both {other_role} and {role} to {where}; give each its own file.")
        earlier.append((role, name))
