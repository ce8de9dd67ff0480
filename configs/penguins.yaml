# Three species of penguin. A classification loss makes a model a classifier.
data: {dataset: penguins}
split: {folds: 5}
seed: 0
metric: error
models:
  linear: {loss: {sweep: [logistic, hinge]}, penalty: {ridge: cv}}
  net: {hypothesis: resnet, loss: logistic}
