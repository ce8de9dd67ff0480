# A whole paper: five models on six datasets. docs/paper.md walks through it.
code: [paper_models.py, sklearn.ensemble]
datasets:
  concrete: {dataset: concrete}
  body_mass: {dataset: penguins, target: body_mass_g}
  friedman: {simulator: friedman, rows: 600}
  sex: {dataset: penguins, target: sex}
  circle: {simulator: circle, rows: 600}
  half_space: {simulator: half_space, rows: 600}
split: {folds: 8, inner_folds: 3}
trials: 4
models:
  linear: {penalty: {ridge: cv}}
  quadratic: {hypothesis: {polynomial: {degree: 2}}, penalty: {ridge: cv}}
  resnet: {hypothesis: resnet}
  gated:
    hypothesis: {paper_models.Gated: {width: 32}}
    solver: {lightning: {epochs: 40, lr: {tune: {low: 3e-3, high: 1e-1, log: true}}}}
  trees:
    estimator:
      by_task:
        regression: sklearn.ensemble.HistGradientBoostingRegressor
        classification: sklearn.ensemble.HistGradientBoostingClassifier
