# Which model draws the better 80% band around the strength of concrete?
# All share one list of quantiles, so its mean pinball loss decides.
data: {dataset: concrete}
split: {folds: 5}
seed: 0
models:
  linear: {loss: {quantile: {tau: [0.1, 0.5, 0.9]}}}
  net: {hypothesis: resnet, loss: {quantile: {tau: [0.1, 0.5, 0.9]}}}
