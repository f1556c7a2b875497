"""Write docs/python.md from the docstrings. Run it with `make reference`."""

import inspect
import re
import textwrap
from pathlib import Path

import ebshrink
from ebshrink.sklearn import ShrinkageEncoder

PAGE = Path(__file__).with_name("python.md")
INTRODUCTION = """\
# Python

<!-- Written by `make reference`. Edit docs/python_reference.py or the docstrings. -->

An option has the same name as [on the command line](cli.md), and one that repeats there takes a name or a list here.
[Results](results.md) explains the table's columns and the summary's keys.

```python
import ebshrink

areas = ebshrink.example("milk")
result = ebshrink.fit(areas, group="small_area", value="direct_estimate", se="sd", by="major_area", method="hb")
assert len(result.summary["strata"]) == 4
areas.merge(result.table, on=["major_area", "small_area"])

schools = ebshrink.example("eight_schools").set_index("school")
shrunk = ebshrink.james_stein(schools["effect"], se=schools["se"], target="mean")
assert shrunk.index.equals(schools.index)
```

`InputError` is a `ValueError`. While a fit runs, the process's BLAS is held to one thread, because ebshrink spreads
its own work over up to 8. It starts no process unless you [give `jobs`](performance.md#processes).
"""
NAMES = ("fit", "Fit", "load", "Model", "compare", "james_stein", "sure", "risk", "example", "InputError")
INHERITED = {"Fit": ["effects"]}
MOST_SPELLED_OUT = 8  # keyword arguments; the docstring lists any more
SECTIONS = {"Args": "Argument", "Attributes": "Attribute", "Raises": "Raises"}


def call(name, function):
    """The call with its defaults, and without annotations."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    positional = [parameter for parameter in parameters if parameter.kind != parameter.KEYWORD_ONLY]
    if len(parameters) - len(positional) > MOST_SPELLED_OUT:
        parameters = [*positional, inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)]
    return f"{name}{inspect.Signature(parameters)}"


def table(section):
    """A docstring's `Args:` or the like, whose entries may run on over indented lines."""
    entries = (" ".join(entry.split()).split(": ", 1) for entry in re.split(r"\n(?=\S)", textwrap.dedent(section[2])))
    rows = [f"| `{names.replace(', ', '`, `')}` | {meaning} |" for names, meaning in entries]
    return "\n".join([f"| {SECTIONS[section[1]]} | Meaning |", "|---|---|", *rows, ""])


def described(level, name, thing):
    is_called = inspect.isfunction(thing) or thing is ShrinkageEncoder
    text = re.sub(rf"^({'|'.join(SECTIONS)}):\n((?:    .*\n)+)", table, f"{inspect.getdoc(thing)}\n", flags=re.M)
    return f"{'#' * level} `{call(name, thing) if is_called else name}`\n\n{text}"


def sections(name, thing):
    yield described(2, name, thing)
    if inspect.isclass(thing):
        for member in [*INHERITED.get(name, []), *vars(thing)]:
            if not member.startswith(("_", "set_")):  # scikit-learn adds setters of its own
                yield described(3, f"{thing.__name__}.{member}", getattr(thing, member))


def reference():
    assert set(NAMES) == set(ebshrink.__all__)
    public = {name: getattr(ebshrink, name) for name in NAMES} | {"sklearn.ShrinkageEncoder": ShrinkageEncoder}
    return "\n".join([INTRODUCTION, *(section for item in public.items() for section in sections(*item))])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
