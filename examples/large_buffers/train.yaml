# 3x3 convolutions with 64 to 512 filters on 128 images of 224x224. For the whole batch, the output
# of the first alone is one buffer of 1.5 GiB.
model:
  layers:
    - conv: {channels: 64, kernel: 3}
    - relu
    - max_pool: {kernel: 2}
    - conv: {channels: 128, kernel: 3}
    - relu
    - max_pool: {kernel: 2}
    - conv: {channels: 256, kernel: 3}
    - relu
    - max_pool: {kernel: 2}
    - conv: {channels: 512, kernel: 3}
    - relu
    - global_avg_pool
    - dense: {name: head, channels: 10}
data:
  train: {file: train.h5, input: input, target: target}
  mean: 128
  std: 128
loss: cross_entropy
train: {optimizer: adam, lr: 3e-4, batch: 128, steps: 2}
memory: {buffer: 512MiB}
