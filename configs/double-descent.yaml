# Least squares in more and more random features. Each fold trains on 200 rows, so a width of 199
# and the intercept can just fit them all. Wider models take the solution of least norm.
code: [random_features.py]
data: {simulator: {friedman: {features: 5}}, rows: 250}
split: {folds: 5, independent: true}
seed: 0
models:
  features:
    hypothesis:
      random_features.RandomFeatures:
        width: {sweep: [5, 15, 40, 80, 130, 170, 199, 240, 320, 600, 1500, 4000]}
