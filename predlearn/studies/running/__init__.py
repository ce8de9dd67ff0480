"""Making the fits of a study: tuning, workers and the run folder."""
