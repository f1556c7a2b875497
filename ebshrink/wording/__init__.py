"""Every sentence about a fit, from codes and plain values.

A `Note`'s code names a function in one of the topics that `sentence` lists, and its values are that function's
arguments. `summary`, `findings` and `trust` hold the sentences of `describe`, the report and `compare`.
"""
