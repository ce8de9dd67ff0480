# Does a residual network beat least squares on the strength of concrete?
data: {dataset: concrete}  # for your own table: {path: table.csv, target: column}
split: {folds: 5, repeats: 2}
seed: 0
models:
  ols: {hypothesis: linear}
  poly: {hypothesis: {polynomial: {degree: {tune: [2, 3]}}}, penalty: {ridge: cv}}
  net: {hypothesis: resnet}
explain: {model: net, against: ols, terms: 3}  # which few terms close the gap?
