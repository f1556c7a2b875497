"""The command says when the model check fails."""

import numpy as np
import pandas as pd


def test_a_failed_check_is_told_unless_quiet(command):
    pd.DataFrame({"y": np.random.default_rng(0).normal(np.tile([-6, 6], 100)), "se": 1}).to_csv("two.csv", index=False)
    line = "fit two.csv --value y --se se"
    assert "Warning: The model does not fit these data well" in command(f"{line} --method eb").err
    assert "skew, clusters or tails" in command(f"{line} --method eb").err
    assert command(f"{line} --method eb --quiet").err == ""
    assert "Warning" not in command(line).err
