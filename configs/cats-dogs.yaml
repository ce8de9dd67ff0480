# Cats and dogs of CIFAR-10: does a convolutional network beat logistic regression on pixels?
# The images are not bundled; docs/benchmarks.md says where they come from.
data: {path: ../data/cats-dogs/train}  # one subfolder for each class
split: {test_path: ../data/cats-dogs/test}
seed: 0
metric: error
models:
  pixels: {hypothesis: linear, loss: logistic, penalty: {ridge: 1.0}}
  conv: {hypothesis: conv_resnet, loss: logistic, solver: {lightning: {epochs: 45}}}
