"""The engine: a mixed model made of blocks, its solvers, its variances, and what it says of fitted and new rows."""
