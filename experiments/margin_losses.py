"""The classification losses against the margin: each convex one bounds the 0-1 loss from above."""

import torch
from gallery import conclude, panels

import predlearn as pr

margin = torch.linspace(-2, 3, 1001, dtype=torch.float64)
label = torch.ones_like(margin)
errors = pr.losses.ZeroOne()(margin, label)
figure, ax = panels()
bounds = []
for name in ("logistic", "probit", "hinge", "squared_margin"):
    loss = pr.losses.resolve(name)
    values = loss(margin, label) / loss(0 * margin, label)
    bounds.append(bool((values >= errors).all() and (values.diff(n=2) > -1e-12).all()))
    ax.plot(margin, values, label=name)
ax.plot(margin, pr.losses.SmoothZeroOne()(margin, label), "--", label="smooth_zero_one")
ax.plot(margin, errors, color="black", label="zero_one")
ax.set(xlabel="margin, y f(x)", ylabel="loss (convex ones scaled to 1 at 0)", ylim=(-0.1, 4))
ax.legend(loc="upper center", bbox_to_anchor=(0.6, 1))
claim = f"scaled to 1 at a margin of 0, {sum(bounds)} of 4 surrogates are convex bounds on 0-1 loss"
conclude(__file__, figure, claim, all(bounds))
