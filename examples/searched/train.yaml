# A network as an architecture search leaves it: 12 layers of mixed kinds, summed skips, and batch
# norm throughout, which must see all 128 samples at once.
x-parts:
  - &mix {conv: {channels: 36, kernel: 1, bias: false}}
  - &plain3 {conv: {channels: 36, kernel: 3, bias: false}}
  - &plain5 {conv: {channels: 36, kernel: 5, bias: false}}
  - &depthwise3 {conv: {channels: 36, kernel: 3, groups: 36, bias: false}}
  - &depthwise5 {conv: {channels: 36, kernel: 5, groups: 36, bias: false}}
  - &max3 {max_pool: {kernel: 3, stride: 1, padding: 1}}
  - &avg3 {avg_pool: {kernel: 3, stride: 1, padding: 1}}
  - &halve {conv: {channels: 36, kernel: 3, stride: 2, bias: false}}
x-blocks:
  - &conv3 [*mix, batch_norm, relu, *plain3, batch_norm, relu]
  - &conv5 [*mix, batch_norm, relu, *plain5, batch_norm, relu]
  - &separable3 [*mix, batch_norm, relu, *depthwise3, batch_norm, relu]
  - &separable5 [*mix, batch_norm, relu, *depthwise5, batch_norm, relu]
  - &max_pool [*mix, batch_norm, relu, *max3]
  - &avg_pool [*mix, batch_norm, relu, *avg3]
  - &reduction [*halve, batch_norm]

model:
  layers:
    - *plain3
    - batch_norm: {name: stem}
    - repeat: {name: layer1, layers: *conv3}
    - repeat: {name: layer2, layers: *separable5}
    - add: {from: [layer2, stem]}
    - batch_norm
    - repeat: {name: layer3, layers: *conv5}
    - add: {from: [layer3, layer1]}
    - batch_norm
    - repeat: {name: layer4, layers: *max_pool}
    - add: {from: [layer4, layer1, layer2]}
    - batch_norm
    - repeat: {name: reduction1, layers: *reduction}
    - repeat: {name: layer5, layers: *separable3}
    - repeat: {name: layer6, layers: *conv5}
    - add: {from: [layer6, reduction1]}
    - batch_norm
    - repeat: {name: layer7, layers: *avg_pool}
    - add: {from: [layer7, layer5]}
    - batch_norm
    - repeat: {name: layer8, layers: *conv3}
    - add: {from: [layer8, layer5, layer6]}
    - batch_norm
    - repeat: {name: reduction2, layers: *reduction}
    - repeat: {name: layer9, layers: *separable5}
    - repeat: {name: layer10, layers: *conv3}
    - add: {from: [layer10, reduction2]}
    - batch_norm
    - repeat: {name: layer11, layers: *max_pool}
    - add: {from: [layer11, layer9]}
    - batch_norm
    - repeat: {name: layer12, layers: *conv5}
    - add: {from: [layer12, layer9, layer10]}
    - batch_norm
    - global_avg_pool
    - dense: {name: head, channels: 10}
data:
  train: {file: train.h5, input: input, target: target}
  mean: auto
  std: auto
  augment: {pad: 4, crop: [32, 32], flip: [w]}
loss: cross_entropy
train:
  optimizer: sgd
  lr: 0.05
  momentum: 0.9
  nesterov: true
  weight_decay: 2e-4
  schedule:
    cosine: {min_lr: 5e-4, period: 10, growth: 2}
  batch: 128
  steps: 30
memory: {host: 256MiB}
