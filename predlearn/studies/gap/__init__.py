"""Explaining the gap between two models of a study by a few smooth terms."""
