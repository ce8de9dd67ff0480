# A known truth with heavy-tailed noise: how far is each model from the best possible?
data: {simulator: {friedman: {noise: student}}, rows: 500}
split: {folds: 5}
seed: 0
models:
  ols: {hypothesis: linear}
  spline: {hypothesis: spline}
  cubic: {hypothesis: {polynomial: {degree: 3}}, penalty: {lasso: cv}}
