# Removes noise with 20 convolutions. It trains on small patches and predicts images of any size.
model:
  layers:
    - repeat:
        name: body
        times: 19
        layers:
          - conv: {channels: 64, kernel: 3}
          - relu
    - conv: {name: noise, channels: 1, kernel: 3}
    - add: {from: [input, noise]}
  init: pytorch
data:
  train: {file: train.h5, input: input, target: target}
  std: 255
  target_std: 255
loss: mse
train: {optimizer: adam, lr: 3e-4, batch: 16, steps: 100}
predict: {input: input}
memory: {host: 96MiB}
