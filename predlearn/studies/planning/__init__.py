"""What a study will do: its config, models, rows and splits."""
