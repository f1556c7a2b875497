"""Write docs/cli.md from the commands' own help. Run it with `make reference`."""

import re
from pathlib import Path

import click

from ebshrink.cli.main import cli

PAGE = Path(__file__).with_name("cli.md")
INTRODUCTION = """\
# The command line

<!-- Written by `make reference`. Edit docs/cli_reference.py or the commands' help. -->

`ebshrink` and `python -m ebshrink` are the same program. An option has the same name in Python: `--target-column` is
`target_column=`.

## Outputs

The table goes to standard output, or to the file that `-o` names. On a terminal it is rounded, and shortened to fit.
Piped, it is the whole table as CSV. The summary, notes and progress go to standard error.

| Ending | Format |
|---|---|
| `.csv`, `.tsv`, `.csv.gz`, `.tsv.gz` | UTF-8, with every number at full precision |
| `.xlsx` | one sheet of at most 1,048,575 rows; text is always a text cell, and an infinite value is the text `inf` |
| `.parquet` | exact labels and numbers; no two column names may differ only in letter case |

In CSV and TSV, text that a spreadsheet would run as a formula gets a leading apostrophe, and the summary says so. That
is text starting with `=`, `@`, `+`, `-`, a tab or a line break, other than a plain number such as `-5`. ebshrink
removes the apostrophe when it reads the file. `--verbatim-labels` writes the text as it is.

Destinations are checked before any data are read. One that is the input, the model or another output is refused, under
any name. A command's files appear together once all are complete, so an error, a full disk or Ctrl-C leaves existing
files as they were. They are still written if only the model is refused for its size, or if a reader such as `head`
closes the pipe early.

## Exit status

| Status | Meaning |
|---|---|
| 0 | success |
| 1 | the pipe was closed before the whole table was read |
| 2 | bad input, a bad option or an output that cannot be written; one line on standard error says which |
| 128 + n | stopped by signal n; 130 for Ctrl-C |
"""


def without_repeats(text, fit_text):
    """A command's help, in which each section of options that `fit` has word for word is cut to its heading."""
    for section in re.findall(r"^\w.*:\n  -.*(?:\n .*)*", fit_text, re.MULTILINE):
        text = text.replace(f"{section}\n\n", f"{section.splitlines()[0]} as for fit.\n\n")
    return text


def reference():
    root = click.Context(cli, info_name="ebshrink", terminal_width=110, **cli.context_settings)
    helps = {name: click.Context(command, root, name).get_help() for name, command in cli.commands.items()}
    shown = {name: text if name == "fit" else without_repeats(text, helps["fit"]) for name, text in helps.items()}
    return "\n".join([INTRODUCTION, *(f"## ebshrink {name}\n\n```text\n{text}\n```\n" for name, text in shown.items())])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
