"""Sparse graphs over cells: building, checking and coarsening them."""
