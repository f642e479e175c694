x-block: &block
  layers: [{conv: {channels: 4, kernel: [3, 1], groups: 2, dilation: 2}}, prelu, {add: {from: [input, prelu1]}}]
model:
  init: {truncated_normal: {std: 0.02}}
  freeze: [early]
  reinit: [head]
  layers:
    - repeat: {<<: *block, name: early, times: 2}
    - pad: {before: 1, after: [-1, 3], mode: reflect}
    - avg_pool: {kernel: 3, stride: 2, padding: 1, ceil: true, count_padding: false}
    - conv_transpose: {channels: 8, kernel: 3, stride: 2, output_padding: 1}
    - group_norm: {groups: 2}
    - pixel_shuffle: {scale: 2}
    - upsample: {like: early, mode: linear, align_corners: true}
    - pixel_unshuffle: {scale: 2}
    - instance_norm: {name: map}
    - global_max_pool
    - mul: {from: [map, global_max_pool1]}
    - clamp: {min: -1, max: 1}
    - conv: {name: head, channels: 3, kernel: 1}
data:
  train: {file: ["*.h5", b.h5], input: x, target: y, target_file: [c.h5, d.h5]}
  val_fraction: 0.1
  mean: [1, 2, 3, 4]
  std: sample
  label_base: 1
  fill: 0
  augment: {pad: 4, crop: [32, 32], flip: [w], foreground: 0.3, crops: 2}
loss: [{cross_entropy: {weights: [1, 2, 3], ignore: 255}}, {dice: {background: false, ignore: 255, weight: 0.5, from: head}}]
train: {optimizer: adamw, betas: [0.9, 0.99], clip_norm: 1, steps: 60_000, schedule: {step: {every: 5}}, max_time: 1-02:00:00}
predict: {file: a.png, to: b.png, argmax: yes, window: 16, overlap: 0.25}
memory: {host: 2 GiB, device: 2gb, buffer: 512M, scratch: none}
partition: {default: {height: 2}, head: {channel: 4}}
precision: bf16
