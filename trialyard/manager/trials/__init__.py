"""Each open trial, from its proposal through its attempts to its result."""
