"""Run a suite of benchmarks, and print its figures as Markdown.

A case runs if its name contains one of the names given. A ratio is the peer's time over ours, so
above 1 it is in predlearn's favour. The main suite's output is ready to paste into
docs/benchmarks.md; each case's memory is among the progress lines on stderr.
"""

import argparse
import cProfile
import importlib
import logging
import math
import os
import pkgutil
import pstats
import sys
import tempfile
import traceback
import warnings
from contextlib import chdir

import cases
import numpy as np
from main_table import Outcome, main_table, markdown, milliseconds
from races import CASES, Race, contest

import predlearn as pr


def parser():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME")
    add("--suite", choices=[m.name for m in pkgutil.iter_modules(cases.__path__)], default="main")
    add("--size", action="append", help="such as small or large; give it again for several")
    add("--seed", type=int, default=8128)
    add("--list", action="store_true", help="print the names of the cases")
    add("--profile", action="store_true", help="profile our side of each race instead")
    add("--ours-only", action="store_true", help="leave out the peers")
    # Cases run in a temporary folder, so paths are made absolute.
    add("--tables", type=os.path.abspath, help="a folder of CSV files and their tasks.json")
    add("--peer-python", type=os.path.abspath, help="the interpreter that has adelie or pytabkit")
    add("--older", type=os.path.abspath, help="an older checkout, for the suite release")
    return parser


def race_row(outcome, race):
    def megabytes(run):
        return "" if math.isnan(run.peak) else f"{run.peak / 1e6:,.0f}"

    ours, peer = outcome.ours, outcome.peer
    row = {"Case": outcome.name, "Shape": outcome.shape_text}
    if peer is None:
        return row | {"ms": milliseconds(ours.seconds), "MB": megabytes(ours)}
    row = {
        "Ratio": outcome.ratio_text, **row,
        "ms": milliseconds(ours.seconds), "Peer ms": milliseconds(peer.seconds),
        "MB": megabytes(ours), "Peer MB": megabytes(peer),
        "Peer": peer.name + outcome.remark,
    }  # fmt: skip
    if race.goal is not None:
        row |= {"Goal": f"{race.goal:g}", "Met": "yes" if outcome.ratio >= race.goal else "NO"}
    if race.describe is not None:
        row |= {"Result": ours.result, "Peer's result": peer.result}
    return row


def profile(race):
    race.ours()
    with cProfile.Profile() as profiler:
        race.ours()
    pstats.Stats(profiler).strip_dirs().sort_stats("cumulative").print_stats(45)


def rows_of(case, size, first, options):
    """The rows of one case at one size, each with its outcome if it is a race."""
    shape, given = case.shapes[size], {name: getattr(options, name) for name in case.options}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        built = case.build(np.random.default_rng(options.seed), *shape, **given)
        for part in [built] if isinstance(built, Race) else built:
            if not isinstance(part, Race):
                yield part, None
            elif options.profile:
                profile(part)
            else:
                outcome = Outcome(case.name, size, shape, *contest(part, first, options.ours_only))
                yield race_row(outcome, part), outcome


def print_tables(rows):
    """One Markdown table for each set of columns."""
    for header in dict.fromkeys(map(tuple, rows)):
        lines = [list(map(str, row.values())) for row in rows if tuple(row) == header]
        print("", markdown(header, lines), sep="\n")


def main(arguments=None):
    """The exit status is 1 if a case failed. The others run all the same."""
    options, refuse = parser().parse_args(arguments), parser().error
    importlib.import_module(f"cases.{options.suite}")
    suite = CASES[options.suite].values()
    if unknown := [part for part in options.names if not any(part in c.name for c in suite)]:
        refuse(f"no case matches {unknown[0]!r}; --list shows them")
    chosen = [c for c in suite if any(part in c.name for part in options.names or [""])]
    sizes = dict.fromkeys(size for case in chosen for size in case.shapes)
    if unknown := [size for size in options.size or [] if size not in sizes]:
        refuse(f"these cases have no size {unknown[0]!r}, only {', '.join(sizes)}")
    if options.list:
        print("\n".join(case.name for case in chosen))
        return 0
    rows, outcomes, failed = [], [], []
    for case in chosen:
        wanted = [size for size in case.shapes if size in (options.size or sizes)]
        if wanted and (missing := [name for name in case.needs if not getattr(options, name)]):
            print(f"{case.name} needs --{missing[0].replace('_', '-')}", file=sys.stderr)
            continue
        try:
            for place, size in enumerate(wanted):
                for row, outcome in rows_of(case, size, place == 0, options):
                    rows.append(row)
                    outcomes.append(outcome)
                    print(*row.values(), sep=" | ", file=sys.stderr, flush=True)
        except Exception:
            traceback.print_exc()
            failed.append(case.name)
    if options.suite == "main" and outcomes and not options.ours_only:
        print(main_table(outcomes))
    else:
        print_tables(rows)
    if failed:
        print(f"\nFailed: {', '.join(failed)}")
    return int(bool(failed))


if __name__ == "__main__":
    # Peers warn at the loose settings that the ladders start from; our own warnings stay.
    warnings.simplefilter("ignore")
    warnings.simplefilter("default", pr.FitWarning)
    os.environ["PYTHONWARNINGS"] = "ignore"
    # Lightning sets the level of its loggers when it is imported, so they cannot be quieted here.
    logging.disable(logging.INFO)
    sys.exit(main())
