"""One neighbour search for layouts, projection and scores."""
