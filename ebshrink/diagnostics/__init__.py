"""Judging a fit: the model check, the comparison of methods by estimated risk, and exact risk curves."""
