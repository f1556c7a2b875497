"""The model's terms, fitted: first to the rows behind the groups, where there are any, and then to the groups."""
