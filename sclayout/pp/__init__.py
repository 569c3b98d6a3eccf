"""Preprocessing."""

from sclayout.pp._neighbors import neighbors

__all__ = ["neighbors"]
