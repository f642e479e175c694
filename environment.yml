# Everything that a build needs, for machines without root. docs/install.md has the commands.
name: convdist
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - cmake
  - ninja
  - pkg-config
  - openmpi>=5
  - hdf5=*=nompi*
  - onednn>=3
  - yaml
  - jansson
  - protobuf-c
  - onnx # only for onnx.proto, at build time
  - libpng
  - libjpeg-turbo
  - libtiff
  - libdeflate
  - liblzf
  - zlib
  - cmocka
