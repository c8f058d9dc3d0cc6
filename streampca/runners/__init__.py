"""Runners map tasks and merge their results in a fixed order. They know nothing of PCA."""
