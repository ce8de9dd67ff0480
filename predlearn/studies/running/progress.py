"""Showing how far a study is, and how long the rest will take."""

import statistics
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from predlearn.process import in_main_thread
from predlearn.studies.records import Record

#: In a log file, seconds between lines.
LOG_INTERVAL = 30.0


def tracked(
    arrivals: Iterable[list[Record]], left: Counter[str], jobs: int, show: bool | None,
    doing: str = "Fitting",
) -> Iterator[Record]:  # fmt: skip
    """Pass the records on; ``left`` counts each model's fits to come.

    A terminal or a notebook gets a bar unless ``show`` is false; a log gets lines if it is true.
    """
    console = Console(stderr=True)
    live = console.is_terminal and show is not False
    logged = not live and (show or (show is None and console.is_jupyter))
    seconds: dict[str, list[float]] = {}
    total, last_line = left.total(), time.monotonic()
    with Progress(
        doing, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}",
        console=console, transient=True, disable=not live, refresh_per_second=2,
        redirect_stdout=False, redirect_stderr=in_main_thread(),
    ) as bar:  # fmt: skip
        task = bar.add_task("", total=total)
        for records in arrivals:
            for record in (each for each in records if not each.seed):
                left[record.model] -= 1
                seconds.setdefault(record.model, []).append(record.seconds)
            done, remaining = total - left.total(), time_left(left, seconds, jobs)
            bar.update(task, completed=done, description=remaining)
            if logged and time.monotonic() - last_line > LOG_INTERVAL:
                line = f"{doing}: {done} of {total} fits done, {remaining}"
                console.print(line, highlight=False)
                last_line = time.monotonic()
            yield from records


def time_left(left: Counter[str], seconds: dict[str, list[float]], jobs: int) -> str:
    """Each model's fits are expected to take as long as its earlier ones."""
    known = sum(left[model] * statistics.fmean(times) for model, times in seconds.items())
    word = "about" if all(model in seconds for model in +left) else "at least"
    return f"{word} {timedelta(seconds=round(known / jobs))} left"
