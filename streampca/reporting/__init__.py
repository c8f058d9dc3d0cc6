"""Plots, the HTML report and the notebook summary of a model."""
