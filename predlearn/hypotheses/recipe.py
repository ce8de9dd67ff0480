"""Named sets of choices that make a network accurate without tuning."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from predlearn.errors import (
    InputError,
    check_choice,
    check_flag,
    check_integer,
    check_keys,
    check_number,
)

SCHEDULES = ("linear", "cosine", "cubic", "constant")


@dataclass(frozen=True)
class Recipe:
    """The parts of a recipe. A value of 0 or false switches a part off."""

    #: The most quantile bins in the piecewise-linear encoding that accompanies each number.
    bins: int = 0
    #: Whether z-scores are squeezed smoothly into (-3, 3).
    clip: bool = False
    #: Columns with more levels than this are looked up in an embedding, not one-hot encoded.
    embed_above: int = 0
    #: How hard a learnable scale for each column is pulled towards 0.
    selection: float = 0.0
    #: Whether the output is centred and scaled to the target's units.
    scale_target: bool = True
    #: Networks whose scores are averaged.
    members: int = 1
    #: The share of the rows on which each member picks its best state.
    validation: float = 0.0
    #: AdamW's decoupled weight decay, which is no part of the objective.
    decay: float = 0.0
    #: The share of the steps over which a moving average of the weights is taken.
    averaging: float = 0.0
    schedule: str = "linear"
    #: Whether large products are trained in bfloat16, on hardware that has it.
    mixed_precision: bool = False
    #: Whether Muon trains it, with gated units and a learnable scale for each input.
    muon: bool = False
    #: Whether steps, width and members grow for as long as validation pays for them.
    adaptive: bool = False
    #: Whether a linear model carries trends on, and takes over where it validates as well.
    linear: bool = False

    def __post_init__(self) -> None:
        checked = {
            "bins": check_integer("bins", self.bins or 0, 0),
            "clip": check_flag("clip", self.clip),
            "embed_above": check_integer("embed_above", self.embed_above or 0, 0),
            "selection": check_number("selection", self.selection or 0, zero=True),
            "scale_target": check_flag("scale_target", self.scale_target),
            "members": check_integer("members", self.members),
            "validation": check_number("validation", self.validation or 0, zero=True, below=0.51),
            "decay": check_number("decay", self.decay or 0, zero=True),
            "averaging": check_number("averaging", self.averaging or 0, zero=True, below=1.0),
            "schedule": check_choice("schedule", self.schedule or "constant", SCHEDULES),
        }
        for part in ("mixed_precision", "muon", "adaptive", "linear"):
            checked[part] = check_flag(part, getattr(self, part))
        vars(self).update(checked)

    def as_named(self, spec: Any) -> "Recipe":
        """Without the parts that change the steps, unless the user's ``spec`` of it lists them."""
        named = spec if isinstance(spec, Mapping) else {}
        return replace(self, **{part: off for part, off in _OFF.items() if part not in named})


_OFF: dict[str, Any] = {
    "selection": 0, "scale_target": False, "validation": 0, "decay": 0, "averaging": 0,
    "schedule": "constant", "mixed_precision": False, "muon": False, "adaptive": False,
    "linear": False,
}  # fmt: skip

_LATER_PARTS = {"muon", "adaptive", "linear"}

RECIPES = {
    "plain": Recipe(),
    "tabular": Recipe(
        bins=32,
        clip=True,
        embed_above=16,
        selection=1.0,
        members=8,
        validation=0.125,
        decay=0.3,
        averaging=0.05,
        mixed_precision=True,
        muon=True,
        adaptive=True,
        linear=True,
    ),
}


def resolve_recipe(spec: Any) -> Recipe:
    """The recipe for a name, or for ``{part: value}`` changes to the tabular one."""
    if isinstance(spec, str):
        return RECIPES[check_choice("recipe", spec, RECIPES)]
    if not isinstance(spec, Mapping):
        raise InputError(f"A recipe is 'tabular', 'plain' or {{part: value}}, not {spec!r}.")
    check_keys("part of the recipe", spec, asdict(RECIPES["tabular"]))
    # A saved network spells out every part that existed, and was trained without the later ones.
    saved = asdict(Recipe()).keys() - spec.keys() == _LATER_PARTS
    return replace(Recipe() if saved else RECIPES["tabular"], **spec)


@dataclass(frozen=True)
class Budget:
    """How long and how fast a hypothesis asks to be trained."""

    steps: int
    batch_size: int
    lr: float
    optimizer: str = "adamw"
    #: How often to validate. By default about 32 times, but only after whole passes over the rows.
    checks: int | None = None
