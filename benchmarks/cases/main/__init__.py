"""Every public feature beside its fastest peer, on a small and a large input."""

from cases.main import commands, curved, linear, statistics, studies, tables

__all__ = ["commands", "curved", "linear", "statistics", "studies", "tables"]
