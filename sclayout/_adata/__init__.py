"""Everything that knows AnnData conventions: keys, representations, stored graphs, expression, results."""
