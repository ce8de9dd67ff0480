"""The cases of `run.py`. Each module or package here is a suite."""
