"""The results of the main suite, as the Markdown that docs/benchmarks.md holds."""

import re
from dataclasses import dataclass
from statistics import geometric_mean

from races import Run

#: What a user does, with the names of its cases. The last pattern that matches decides.
TASKS = {
    "Fit a linear model": "",
    "Tune a penalty": "_cv$|_path|tune_ridge",
    "Fit a spline, a polynomial or a kernel": "^(spline|basis|polynomial|kernel)",
    "Train a network": "mlp|perceptron|resnet|network",
    "Predict": "^predict",
    "Get errors and intervals": "^(summary|interval|bootstrap|posterior|sample)",
    "Select columns, and differentiate a fit": "^(select|leave_one_out|influence|differentiable)",
    "Run a study": "^(compare|explain|suite|study|learning_curve|report|plot|simulate)",
    "Read, save and load": "^(read|save|load)",
    "Use the command": "^(command|start_up)",
}
#: A user notices a wait of this many seconds.
NOTICEABLE = 0.05


@dataclass
class Outcome:
    """One case at one size."""

    name: str
    size: str
    shape: tuple
    ours: Run
    peer: Run | None

    @property
    def ratio(self):
        return self.peer.seconds / self.ours.seconds

    @property
    def ratio_text(self):
        digits = 3 if self.ratio < 0.01 else 2 if self.ratio < 1 else 1
        return f"{'' if self.peer.reached else '>'}{self.ratio:.{digits}f}"

    @property
    def shape_text(self):
        return " x ".join(f"{size:,}" for size in self.shape)

    @property
    def remark(self):
        return " (better result)" * self.peer.better + " (worse result)" * (not self.peer.reached)


def milliseconds(seconds):
    return f"{1000 * seconds:,.{2 if seconds < 0.01 else 0}f}"


def markdown(header, rows):
    """A table in which the columns of numbers are aligned on the right."""
    columns = zip(*rows, strict=True)
    rule = ["---" if any(re.match("[A-Za-z`]", c) for c in cells) else "---:" for cells in columns]
    return "\n".join("| " + " | ".join(line) + " |" for line in [header, rule, *rows])


def task_of(name):
    return [task for task, pattern in TASKS.items() if re.search(pattern, name)][-1]


def case_row(name, outcomes):
    sizes = {outcome.size: outcome for outcome in outcomes if outcome.name == name}
    cells = [f"`{name}`"]
    for found in map(sizes.get, ("small", "large")):
        if found is None:
            cells += [""] * 3
        else:
            cells += [found.shape_text, milliseconds(found.ours.seconds), f"**{found.ratio_text}**"]
    # The fastest peer, or its setting, may differ between the sizes.
    peers = dict.fromkeys(outcome.peer.name + outcome.remark for outcome in sizes.values())
    return [*cells, " / ".join(peers)]


def summary(outcomes):
    if large := [outcome.ratio for outcome in outcomes if outcome.size == "large"]:
        even, twice = (sum(ratio >= least for ratio in large) for least in (1, 2))
        yield (
            f"Over the {len(large)} large inputs, the geometric mean of the ratios is "
            f"**{geometric_mean(large):.2f}**. predlearn is at least as fast on "
            f"{even}, and at least twice as fast on {twice}."
        )
    slow = [outcome for outcome in outcomes if outcome.ours.seconds >= NOTICEABLE]
    lost = sorted((o for o in slow if o.ratio < 1), key=lambda o: o.peer.seconds - o.ours.seconds)
    yield (
        f"Of the {len(slow)} inputs that take predlearn {milliseconds(NOTICEABLE)} ms or more, "
        f"a peer wins {len(lost)}{':' if lost else '.'}"
    )
    if lost:
        rows = [
            [f"`{o.name}`", o.shape_text, f"{o.ours.seconds - o.peer.seconds:.3f}", o.ratio_text]
            for o in lost
        ]
        yield markdown(["Case", "Shape", "Seconds lost", "Ratio"], rows)


def main_table(outcomes):
    """A table for each task with a row for each case, and then the summary."""
    header = ["Case", "Small", "ms", "Ratio", "Large", "ms", "Ratio", "Peer"]
    names, parts = dict.fromkeys(outcome.name for outcome in outcomes), []
    for task in TASKS:
        if rows := [case_row(name, outcomes) for name in names if task_of(name) == task]:
            parts += [f"### {task}", markdown(header, rows)]
    return "\n\n".join([*parts, "### Summary", *summary(outcomes)])
