# A 3-D U-Net of three levels that labels each voxel, in the manner of nnU-Net: strided
# convolutions, instance norm, and dice plus cross-entropy. Each size must be a multiple of 4.
x-parts:
  - &conv16 {channels: 16, kernel: 3, bias: false}
  - &conv32 {channels: 32, kernel: 3, bias: false}
  - &conv64 {channels: 64, kernel: 3, bias: false}

model:
  dims: 3
  layers:
    - repeat:
        name: down1
        times: 2
        layers: &level1 [conv: *conv16, instance_norm, leaky_relu]

    - conv: {<<: *conv32, stride: 2}
    - instance_norm
    - leaky_relu
    - repeat:
        name: down2
        layers: &level2 [conv: *conv32, instance_norm, leaky_relu]

    - conv: {<<: *conv64, stride: 2}
    - instance_norm
    - leaky_relu
    - conv: *conv64
    - instance_norm
    - leaky_relu

    - conv_transpose: {name: rise2, channels: 32, kernel: 2, stride: 2}
    - concat: {from: [rise2, down2]}
    - repeat: {name: up2, times: 2, layers: *level2}

    - conv_transpose: {name: rise1, channels: 16, kernel: 2, stride: 2}
    - concat: {from: [rise1, down1]}
    - repeat: {name: up1, times: 2, layers: *level1}

    - conv: {name: head, channels: 4, kernel: 1}
data:
  train: {file: train.h5, input: input, target: target}
  mean: 128
  std: 64
loss: [dice, cross_entropy]
train:
  optimizer: sgd
  lr: 0.01
  momentum: 0.9
  nesterov: true
  schedule: {polynomial: {power: 0.9}}
  batch: 1
  steps: 20
predict: {input: input, argmax: true}
