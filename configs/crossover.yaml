# How many rows does a plain network need to overtake the linear model?
data: {simulator: {friedman: {features: 15}}, rows: 2000}
split: {folds: 5}
sizes: [50, 100, 200, 400, 800, 1600]
seed: 0
models:
  linear: {penalty: {lasso: cv}}
  network:
    hypothesis: {mlp: {width: 32, depth: 2, recipe: plain}}
    solver: {lightning: {epochs: 100}}
