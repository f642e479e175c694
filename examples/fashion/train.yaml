# Classifies the clothes of Fashion-MNIST, by Zalando Research. ./prepare makes the two files.
model:
  layers:
    - conv: {channels: 32, kernel: 5}
    - relu
    - max_pool: {kernel: 2}
    - conv: {channels: 64, kernel: 5}
    - relu
    - max_pool: {kernel: 2}
    - flatten
    - dense: {channels: 1024}
    - relu
    - dropout: {p: 0.25}
    - dense: {name: head, channels: 10}
data:
  train: {file: train.h5, input: input, target: target}
  val: {file: test.h5, input: input, target: target}
  mean: 73
  std: 90
loss: cross_entropy
train: {optimizer: adam, lr: 1e-3, schedule: cosine, warmup: 50, batch: 128, epochs: 3}
