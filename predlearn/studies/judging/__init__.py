"""What the fits of a study show: mean scores, tests and the verdict."""
