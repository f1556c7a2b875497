"""A model over its size limit."""

import numpy as np
import pandas as pd
import pytest

from ebshrink.cli.main import run
from ebshrink.pipeline import results
from ebshrink.stored import files


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame({"shop": np.arange(360) // 6, "value": np.random.default_rng(0).normal(0, 2, 360), "se": 1})
    frame.to_csv("in.csv", index=False)
    return ["fit", "in.csv", "--value", "value", "--se", "se", "--by", "shop", "--method", "js+", "-o", "out.csv"]


@pytest.mark.parametrize(("share", "early"), [(0.5, True), (0.99, False)])
def test_the_other_outputs_outlive_a_refused_model(command, tmp_path, monkeypatch, capsys, share, early):
    assert run([*command, "--save", "whole.json", "--quiet"]) == 0
    table = (tmp_path / "out.csv").read_text()
    (tmp_path / "out.csv").unlink()
    monkeypatch.setattr(files, "MOST_BYTES", share * (tmp_path / "whole.json").stat().st_size)
    said_before, for_each_stratum = [], results.for_each_stratum

    def watched(*arguments):
        said_before.append(capsys.readouterr().err)
        return for_each_stratum(*arguments)

    monkeypatch.setattr(results, "for_each_stratum", watched)
    assert run([*command, "--save", "model.json"]) == 2
    assert ("60 strata" in said_before[-1]) == early
    assert "MB" in capsys.readouterr().err
    assert (tmp_path / "out.csv").read_text() == table
    assert not (tmp_path / "model.json").exists()
