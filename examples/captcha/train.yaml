# Reads four symbols from a 100x120 image. Of its 49 million weights, 99% are in one dense layer;
# with their gradients and Adam's state they take 750 MiB.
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
    - dense: {name: head, channels: 40}
data:
  train: {file: train.h5, input: input, target: target}
  mean: 128
  std: 255
loss:
  cross_entropy: {groups: 4}
train: {optimizer: adam, lr: 1e-4, batch: 64, steps: 20}
memory: {host: 256MiB}
