"""Comparing models on shared splits: configs, fitting, run folders, the verdict and its report."""
