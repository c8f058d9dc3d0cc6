"""The frozen result of a fit, and what can be computed from it."""
