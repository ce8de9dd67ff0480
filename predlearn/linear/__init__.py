"""Hypotheses that are linear in their parameters, as problems on a design matrix."""
