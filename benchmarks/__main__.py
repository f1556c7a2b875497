"""ebshrink beside its yardsticks, on the same data in the same run: `make bench`, or `python -m benchmarks [PART ...]`.

A ratio that misses its bar is printed in bold, and the exit status is then 1.
"""

import importlib.util
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.jobs import fastest

HERE = Path(__file__).parent
R_PEERS = [
    ("ashr", "estimates", 100_000, "100,000 estimates", {"npmle": 50, "auto": 30}),
    ("lme4", "rows", 1_000_000, "1M rows in 10,000 groups", {"eb": 40}),
    ("VGAM", "proportions", 100_000, "100,000 proportions", {"eb": 200}),
]
GPBOOST = [
    ("classes", 1_000_000, "1M rows in 50,000 classes, 2,000 schools and 100 districts", {"eb": 5, "auto": 1}),
    ("ratings", 1_000_000, "1M ratings of 20,000 items by 50,000 raters", {"eb": 1}),
    ("outcomes", 200_000, "200,000 0/1 rows in 2,000 groups, with 10 adjusters", {"eb": 1 / 1.5}),
]


class Row(NamedTuple):
    """Our result, a yardstick's, and the bars for our time over its time and for our memory."""

    work: str
    ours: dict
    against: str = ""
    theirs: dict | None = None
    most: float = math.inf
    gigabytes: float = math.inf

    @property
    def ratio(self):
        return self.ours["seconds"] / self.theirs["seconds"] if self.theirs else math.nan

    @property
    def missed(self):
        return self.ratio > self.most or self.ours.get("megabytes", 0) >= 1000 * self.gigabytes

    def __str__(self):
        bars = [_times(self.most)] * math.isfinite(self.most) + [f"{self.gigabytes:g} GB"] * math.isfinite(
            self.gigabytes
        )
        against = f"{self.against}: {_cell(self.theirs)}" if self.theirs else self.against
        ratio = _times(self.ratio) if self.theirs else ""
        ratio = f"**{ratio or 'over'}**" if self.missed else ratio
        return f"| {self.work} | {_cell(self.ours)} | {against} | {ratio} | {', '.join(bars)} |"


def _times(ratio):
    return f"{1 / ratio:.3g}× faster" if ratio < 1 else f"{ratio:.3g}×"


def _cell(result):
    parts = {"seconds": "{:.3g} s", "megabytes": "{:,.0f} MB", "error": "error {:.4g}"}
    return ", ".join(form.format(result[key]) for key, form in parts.items() if key in result)


def run(*command):
    """A process's last line of JSON, and its peak memory. This process stays small, since a child inherits its peak."""
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, cwd=HERE.parent) as process:
        lines = process.stdout.read().splitlines() or ["{}"]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {command}")
    return json.loads(lines[-1]) | {"megabytes": usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)}


def job(name, *arguments, **options):
    return run(sys.executable, "-m", "benchmarks.jobs", name, json.dumps([arguments, options], default=str))


def process(*words, runs=3):
    """A whole Python process, imports and all."""
    seconds, result = fastest(lambda: run(sys.executable, *words), runs)
    return result | {"seconds": seconds}


def command(words, path, output):
    """The same, with the error of the table that it writes."""
    return process(*words) | {"error": job("score_file", path, output)["error"]}


def has_r_package(name):
    check = ["Rscript", "-e", f"library({name})"]
    return shutil.which("Rscript") and subprocess.run(check, capture_output=True, check=False).returncode == 0


def _races(problem, count, title, speedups, peer, theirs):
    for method, speedup in speedups.items():
        ours = job("frame", problem, count, method=method)
        yield Row(f"`{method}`, {title}", ours, peer if theirs else f"{peer} is not installed", theirs, 1 / speedup)


def peers(folder):
    for peer, problem, count, title, speedups in R_PEERS:
        theirs, path = None, folder / "data.csv"
        if has_r_package(peer):
            job("write_problem", problem, count, path)
            theirs = run("Rscript", HERE / "peer.R", peer, path, f"{path}.truth")
        yield from _races(problem, count, title, speedups, peer, theirs)


def mixed(folder):
    for problem, count, title, speedups in GPBOOST:
        theirs = job("gpboost", problem, count) if importlib.util.find_spec("gpboost") else None
        yield from _races(problem, count, title, speedups, "GPBoost", theirs)


def structure(folder):
    plain, ours = (job("frame", "kinds", 200_000, factor=factor) for factor in (None, "kind"))
    yield Row("200,000 estimates with a 290-level `factor`", ours, "without it", plain, 3, 1)
    tenth, ours = (job("frame", "panel", groups) for groups in (10_000, 100_000))
    yield Row("100,000 groups over 10 periods", ours, "a tenth of them", tenth, 12, 2)
    yield Row("100 × 50 × 20 crossed segments", job("frame", "segments", 100_000))


def options(folder):
    plain = job("frame", "proportions", 20_000)
    yield Row("`top=10`, 20,000 proportions", job("frame", "proportions", 20_000, top=10), "the plain fit", plain, 3)
    for problem, work, bar in (
        ("strata", "`by`, 1,000 strata of 20 proportions, `jobs=-1`", 15),
        ("strata_with_repeats", "the same where most counts repeat, which speeds the plain fit", math.inf),
    ):
        plain, ours = (job("frame", problem, 20_000, by=by, jobs=-1) for by in (None, "stratum"))
        yield Row(work, ours, "the plain fit", plain, bar)
    path, output = folder / "strata.csv", folder / "out.csv"
    job("write_problem", "strata_with_repeats", 20_000, path)
    fit = ("-m", "ebshrink", "fit", path, "--successes", "successes", "--trials", "trials", "--quiet", "-o", output)
    plain, ours = (command(fit + by, path, output) for by in ((), ("--by", "stratum")))
    yield Row("that table with `--by`, whole process", ours, "without it", plain, 15)


def report(folder):
    path, output, page = folder / "kinds.csv", folder / "out.csv", folder / "report.html"
    job("write_problem", "kinds", 2000, path)
    roles = ("--group", "id", "--value", "value", "--se", "se", "--factor", "kind")
    fit = ("-m", "ebshrink", "fit", path, *roles, "--quiet", "-o", output)
    plain, ours = (command(fit + report, path, output) for report in ((), ("--report", page)))
    yield Row("`--report`, 2,000 estimates with a 290-level factor, whole process", ours, "without it", plain, 5)
    plain, ours = (job("frame", "kinds", 2000, factor="kind", report=report) for report in (None, page))
    yield Row("the same in a running Python", ours, "without it", plain)


def scaling(folder):
    for method in ("auto", "hb"):
        small, large = (job("frame", "estimates", count, method=method) for count in (100_000, 1_000_000))
        yield Row(f"`{method}`, 1M estimates", large, "100,000", small, 12, 1.5)


def files(folder):
    path = folder / "rows.csv"
    for spread, title, bars in ((1, "", {"eb": 4, "auto": 7}), (100_000, " that lie far apart", {"eb": 3, "auto": 3})):
        job("write_stores", path, 10_000_000, spread)
        bare = job("group_by", path, spread)
        for method, bar in bars.items():
            work = f"the command, `{method}`, 10M rows in 100,000 groups{title}"
            yield Row(work, job("fit_stores", path, spread, method), "DuckDB `GROUP BY`", bare, bar)


def huge(folder):
    path = folder / "rows.csv"
    job("write_stores", path, 100_000_000, 1)
    yield Row("the command, `auto`, 100M rows", job("fit_stores", path, 1, "auto"), gigabytes=1)


def startup(folder):
    fit = ("-m", "ebshrink", "fit", HERE.parent / "data" / "batting_1970.csv", "-o", folder / "out.csv", "--quiet")
    ours, bare = (process(*words, runs=7) for words in (fit, ("-c", "import pandas, scipy.optimize")))
    yield Row("the command, 18 batters, whole process", ours, "`import pandas, scipy.optimize`", bare, 1.5)


PARTS = {part.__name__: part for part in (peers, mixed, structure, options, report, scaling, files, huge, startup)}

if __name__ == "__main__":
    if set(sys.argv[1:]) - set(PARTS):
        raise SystemExit(f"The parts are {', '.join(PARTS)}.")
    print("| Work | ebshrink | Against | Ratio | Bar |\n|---|---|---|---|---|")
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        for row in (row for name in sys.argv[1:] or PARTS for row in PARTS[name](Path(scratch))):
            print(row, flush=True)
            missed |= row.missed
    sys.exit(missed)
