"""The findings on a gap, in plain words."""

import math

from predlearn.studies.gap.findings import Effect, Findings
from predlearn.studies.gap.shares import Share
from predlearn.studies.judging.results import Results
from predlearn.studies.judging.verdict import LEVEL

#: From this share on, what the model without terms does to the gap is told apart from the terms.
NOTABLE = 0.1
_COUNTS = "no one two three four five six seven eight nine ten".split()  # noqa: SIM905


def percent(share: float) -> str:
    """``68%``."""
    if math.isinf(share):
        return "-infinite" if share < 0 else "infinite"
    return "undefined" if math.isnan(share) else f"{share:z.0%}"


def interval(share: Share) -> str:
    """``61% to 75%``."""
    if not math.isfinite(share.high - share.low):
        return "undefined" if math.isnan(share.low) else "unbounded"
    return f"{percent(share.low)} to {percent(share.high)}"


def remainder(share: Share) -> Share:
    """What ``share`` leaves of the gap."""
    return Share(1 - share.share, 1 - share.high, 1 - share.low)


def described(effect: Effect) -> str:
    """What kind of term it is, as in ``a curve in age``."""
    first, second = effect.axes[0], effect.axes[-1]
    if len(effect.axes) == 1:
        return f"a curve in {first.name}"
    if first.kind == "levels":
        return f"an effect for each pair of {first.name} and {second.name}"
    if second.kind == "levels":
        return f"a curve in {first.name} for each {second.name}"
    return f"a surface in {first.name} and {second.name}"


def summary(found: Findings, study: Results) -> str:
    """How much of the gap the terms close, and how much is left."""
    gap = f"the gap between {found.against} and {found.model}"
    if found.error is not None:
        return f"Explaining {gap} failed: {found.error}"
    if not found.shares:
        return _no_gap(found, study)
    (start, *steps), end, count = found.shares, found.shares[-1], len(found.terms)
    clauses: list[str] = []
    what: str | None = gap
    if abs(start.share) >= NOTABLE:
        linear = "with no added term, a linear model with shrunk coefficients"
        clauses, what = [f"{linear} {_closes(start, gap)}"], None
    if not steps:
        clauses.append(f"no curve or surface was found that narrows {what or 'the gap'}")
    else:
        first = described(found.effects[0])
        clauses.append(f"{first if what else f'with {first} it'} {_closes(steps[0], what)}")
    if count > 1:
        many = _COUNTS[count] if count < len(_COUNTS) else count
        clauses.append(f"{many} terms {_closes(end, None, ending='')}")
    text = "; ".join(clauses)
    text = f"{text[0].upper()}{text[1:]}."
    if end.share > 1:
        text += f" That leaves nothing unexplained (95% interval of the share: {interval(end)})."
    elif end.share < 0:
        text += f" That explains none of it (95% interval of the share: {interval(end)})."
    else:
        left = remainder(end)
        text += f" That leaves {percent(left.share)} unexplained (95% interval {interval(left)})."
    firsts = [terms[:1] for terms in found.chosen]
    if steps and 2 * (agreed := firsts.count(found.terms[:1])) <= len(firsts):
        text += f" The first term is in doubt: it came first in {agreed} of {len(firsts)} splits."
    return text


def _closes(share: Share, gap: str | None, ending: str = "s") -> str:
    """What is done to the ``gap``, which is None once it has been named."""
    if share.share < 0:
        return f"widen{ending} {gap or 'the gap'} by {percent(-share.share)}"
    return f"close{ending} {percent(share.share)}" + (f" of {gap}" if gap else "")


def _no_gap(found: Findings, study: Results) -> str:
    model, against, p = found.model, found.against, study.test(found.model, found.against).p_holm
    if math.isnan(p):
        return f"There is no gap to explain: {model} and {against} could not be compared."
    if p < LEVEL:
        return f"There is no gap to explain: {against} beats {model}."
    text = f"There is no gap to explain: these data cannot tell {model} from {against}."
    best = study.best
    if best not in (against, study.baseline) and study.test(best, against).p_holm < LEVEL:
        text += f" To see why {best} beats {against}, make it the model of explain."
    return text
