# ResNet-50, with the stride on the 3x3 convolutions as in torchvision.
model:
  layers:
    - conv: {channels: 64, kernel: 7, stride: 2, bias: false}
    - batch_norm
    - relu
    - max_pool: {kernel: 3, stride: 2, padding: 1}

    - repeat:
        name: entry1
        layers:
          - conv: {channels: 64, kernel: 1, bias: false}
          - batch_norm
          - relu
          - conv: {channels: 64, kernel: 3, bias: false}
          - batch_norm
          - relu
          - conv: {channels: 256, kernel: 1, bias: false}
          - batch_norm
          - conv: {from: input, channels: 256, kernel: 1, bias: false}
          - batch_norm
          - add: {from: [batch_norm3, batch_norm4]}
          - relu
    - repeat:
        name: stage1
        times: 2
        layers:
          - conv: {channels: 64, kernel: 1, bias: false}
          - batch_norm
          - relu
          - conv: {channels: 64, kernel: 3, bias: false}
          - batch_norm
          - relu
          - conv: {channels: 256, kernel: 1, bias: false}
          - batch_norm
          - add: {from: [batch_norm3, input]}
          - relu

    - repeat:
        name: entry2
        layers:
          - conv: {channels: 128, kernel: 1, bias: false}
          - batch_norm
          - relu
          - conv: {channels: 128, kernel: 3, stride: 2, bias: false}
          - batch_norm
          - relu
          - conv: {channels: 512, kernel: 1, bias: false}
          - batch_norm
          - conv: {from: input, channels: 512, kernel: 1, stride: 2, bias: false}
          - batch_norm
          - add: {from: [batch_norm3, batch_norm4]}
          - relu
    - repeat:
        name: stage2
        times: 3
        layers:
          - conv: {channels: 128, kernel: 1, bias: false}
          - batch_norm
          - relu
          - conv: {channels: 128, kernel: 3, bias: false}
          - batch_norm
          - relu
          - conv: {channels: 512, kernel: 1, bias: false}
          - batch_norm
          - add: {from: [batch_norm3, input]}
          - relu

    - repeat:
        name: entry3
        layers:
          - conv: {channels: 256, kernel: 1, bias: false}
          - batch_norm
          - relu
          - conv: {channels: 256, kernel: 3, stride: 2, bias: false}
          - batch_norm
          - relu
          - conv: {channels: 1024, kernel: 1, bias: false}
          - batch_norm
          - conv: {from: input, channels: 1024, kernel: 1, stride: 2, bias: false}
          - batch_norm
          - add: {from: [batch_norm3, batch_norm4]}
          - relu
    - repeat:
        name: stage3
        times: 5
        layers:
          - conv: {channels: 256, kernel: 1, bias: false}
          - batch_norm
          - relu
          - conv: {channels: 256, kernel: 3, bias: false}
          - batch_norm
          - relu
          - conv: {channels: 1024, kernel: 1, bias: false}
          - batch_norm
          - add: {from: [batch_norm3, input]}
          - relu

    - repeat:
        name: entry4
        layers:
          - conv: {channels: 512, kernel: 1, bias: false}
          - batch_norm
          - relu
          - conv: {channels: 512, kernel: 3, stride: 2, bias: false}
          - batch_norm
          - relu
          - conv: {channels: 2048, kernel: 1, bias: false}
          - batch_norm
          - conv: {from: input, channels: 2048, kernel: 1, stride: 2, bias: false}
          - batch_norm
          - add: {from: [batch_norm3, batch_norm4]}
          - relu
    - repeat:
        name: stage4
        times: 2
        layers:
          - conv: {channels: 512, kernel: 1, bias: false}
          - batch_norm
          - relu
          - conv: {channels: 512, kernel: 3, bias: false}
          - batch_norm
          - relu
          - conv: {channels: 2048, kernel: 1, bias: false}
          - batch_norm
          - add: {from: [batch_norm3, input]}
          - relu

    - global_avg_pool
    - dense: {name: head, channels: 1000}
data:
  train: {file: train.h5, input: input, target: target}
  mean: 128
  std: 64
loss: cross_entropy
train: {optimizer: sgd, lr: 1e-3, momentum: 0.9, weight_decay: 1e-4, batch: 16, steps: 10}
