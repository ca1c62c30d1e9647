# Amazon Photo (McAuley et al., 2015; Shchur et al., 2018): the category of products that are bought together.
# Bring the set yourself, as the Parquet tables named below.
# lgcn-dist train examples/amazon_photo.yaml
output: runs/amazon_photo
data:
  nodes: data/amazon_photo/nodes.parquet
  edges: data/amazon_photo/edges.parquet
model:
  scaling: column
  linear_path: false
  hidden_channels: 64
  hops: 2
  residual: true
  norm: layer
  k: 4
  conv_channels: 16
  dropout: 0.5
  input_dropout: 0.3
sampler:
  batch_size: 1024
  fanout: null
train:
  steps: 400
  lr: 0.01
  weight_decay: 0.0005
  averaging: 0.98
  patience: 200
