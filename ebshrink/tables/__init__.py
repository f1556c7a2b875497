"""Tables on any engine: their cells, numbers and labels, and their aggregates by group."""
