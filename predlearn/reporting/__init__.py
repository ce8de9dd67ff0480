"""Tables, plots and the report, which read the results of a study."""
