"""Peers that take more than a few lines, or run in a process of their own."""
