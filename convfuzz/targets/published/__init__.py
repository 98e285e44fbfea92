"""Published builds of a library: which there are, and fetching one into a cache."""
