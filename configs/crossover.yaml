# How many rows does the network need to overtake the linear model?
data: {simulator: {friedman: {scale: 2}}, rows: 2000}
split: {folds: 5}
sizes: [25, 50, 100, 200, 400, 800]
seed: 0
models:
  linear: {penalty: {ridge: cv}}
  network: {hypothesis: resnet}
