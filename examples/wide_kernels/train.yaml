# Two 21x21 convolutions around 1,024 channels. Unfolded for a matrix product, the input of the
# second would take 3 GB for one 41x41 sample.
model:
  layers:
    - conv: {channels: 1024, kernel: 21}
    - relu
    - conv: {channels: 1, kernel: 21}
  init: pytorch
data:
  train: {file: train.h5, input: input, target: target}
  mean: 128
  std: 255
  target_mean: 128
  target_std: 255
loss: mse
train: {optimizer: adam, lr: 1e-5, batch: 8, steps: 20}
predict: {input: input}
memory: {host: 128MiB}
