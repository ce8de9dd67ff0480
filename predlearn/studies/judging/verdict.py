"""A study's conclusion and its method, in plain words."""

import itertools
import math
from collections.abc import Sequence

from predlearn.studies.judging import pooling
from predlearn.studies.judging.results import Difference, Results
from predlearn.studies.metrics import SCALED, SHARED_LOSS

LEVEL = 0.05


def sentence(study: Results) -> str:
    """Which models the best one beats at the 5% level, after Holm's correction."""
    best, metric = study.best, study.metric
    tests = [test for test in study.against_best if not math.isnan(test.p_holm)]
    infinite = [str(name) for name, score in study.table[metric].items() if math.isinf(score)]
    if not tests:
        if infinite:
            return f"There is no verdict: {metric} is infinite for {enumerated(infinite)}."
        if any(record.error for record in study.records.values()):
            return "There is no verdict: fits failed or are unfinished."
        return f"There is no verdict: {metric} is defined on too few test rows."
    tied = [test for test in tests if test.p_holm >= LEVEL]
    beaten = [test.first for test in tests if test.p_holm < LEVEL]
    if tied:
        names = [best, *(test.first for test in tied)]
        # Two of the others may differ, although neither can be told from the best.
        pairs = itertools.combinations(names[1:], 2)
        uneven = any(study.test(*pair).p_holm < LEVEL for pair in pairs)
        among = "among" if len(tied) > 1 else "between"
        text = (
            f"There is no clear winner {among} {enumerated(names)}: "
            f"these data cannot tell {f'{best} from the others' if uneven else 'them apart'} "
            f"({_evidence(study, tied[0])})"
        )
        text += f", though {best} beats {enumerated(beaten)}" if beaten else ""
    else:
        text = f"{best} beats {enumerated(beaten)} ({_evidence(study, tests[0])})"
    if len(study.plan.tests) == 1:
        text += "; this concerns these fitted predictors, not the methods that made them"
    untested = [test.first for test in study.against_best if math.isnan(test.p_holm)]
    untested = [name for name in untested if name not in infinite]
    text += f"; {metric} is infinite for {enumerated(infinite)}" if infinite else ""
    return text + (f"; {enumerated(untested)} could not be compared." if untested else ".")


def method(study: Results) -> str:
    """How the rows were split and the differences tested."""
    plan = study.plan
    if len(plan.tests) > 1:
        rows = f"{len(plan.row):,} rows"
        test = "Nadeau and Bengio's corrected t-test, which allows for overlapping training sets"
        if len(plan.tests) > plan.folds > 1:
            test += ", widened where the repeats disagree"
        if pooling.applies(plan, study.metrics[study.metric]):
            test += f"; {study.metric} is taken over the test rows of all folds together"
    else:
        rows = f"{plan.train_sizes[0]:,} training and {len(plan.tests[0]):,} test rows"
        test = f"a paired test over the test set's {plan.unit_name}"
    if plan.seeds > 1:
        test += f"; a model with randomness counts as the mean of {plan.seeds} seeds in each split"
    known = ""
    if study.excess is not None and (least := study.bayes_risk) is not None:
        known = (
            f" excess_risk is the expected {study.excess.loss_name} loss above the Bayes risk, "
            f"which is {number(least)}."
        )
    return (
        f"{rows}; {plan.method}. Differences in {study.metric} come from {test}. The p-values "
        f"have Holm's correction for all pairs of models; each interval stands alone.{known}"
        f"{_explained(study)}{retired(plan.retired)}"
    )


def retired(count: int) -> str:
    """A sentence, after a space, on the models that a run folder has set aside; or nothing."""
    models = "1 other model was" if count == 1 else f"{count} other models were"
    shown = f"{'is' if count == 1 else 'are'} no longer shown"
    text = f" {models} tried in this folder and {shown}; the p-values do not allow for that."
    return text if count else ""


def _explained(study: Results) -> str:
    """What the deciding metric and the baseline are, where that is not plain."""
    plan, metric = study.plan, study.metrics[study.metric]
    clauses = [f"is {metric.meaning}"] if metric.meaning else []
    if plan.target_names and metric.name != SHARED_LOSS:
        over = f"averages over the {len(plan.target_names)} "
        if plan.scale is None:
            over += "labels"
        elif metric.name.startswith(SCALED) or metric.of_rows is None:
            over += "targets, each in units of its standard deviation"
        else:
            widest = plan.target_names[int(plan.scale.argmax())]
            over += f"targets in their own units, so {widest}, which varies most, counts most"
        clauses.append(over)
    text = f" {metric.name} {', and '.join(clauses)}." if clauses else ""
    return text + (f" The {study.baseline} is {plan.baseline_rule}." if plan.baseline_rule else "")


def number(value: float, digits: int = 4) -> str:
    """``value`` to so many significant digits."""
    if math.isnan(value):
        return "undefined"
    if math.isinf(value):
        return "infinite"
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".rstrip(".") if value else "0"


def interval(low: float, high: float) -> str:
    """``-0.12 to 0.34``."""
    if low == high == 0:
        return "tied throughout"
    return "undefined" if math.isnan(low) else f"{number(low, 3)} to {number(high, 3)}"


def p_value(p: float) -> str:
    """A p-value to three places."""
    return "undefined" if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def _evidence(study: Results, test: Difference) -> str:
    lead = study.test(test.second, test.first)
    if lead.ci_low == lead.ci_high == 0:
        return f"{lead.first} and {lead.second} have the same {lead.metric} throughout"
    p = p_value(lead.p_holm)
    return (
        f"{lead.metric} of {lead.first} minus {lead.second}: {number(lead.difference, 3)}, 95% "
        f"interval {interval(lead.ci_low, lead.ci_high)}, Holm p {'' if '<' in p else '= '}{p}"
    )


def enumerated(names: Sequence[str]) -> str:
    if len(names) > 6:
        names = [*names[:4], f"{len(names) - 4} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
