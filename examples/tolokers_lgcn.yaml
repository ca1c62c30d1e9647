# Tolokers (Platonov et al., 2023) with LGCN. Bring the set yourself, as the Parquet tables named below.
# lgcn-dist train examples/tolokers_lgcn.yaml
output: runs/tolokers_lgcn
data:
  nodes: data/tolokers/nodes.parquet
  edges: data/tolokers/edges.parquet
model:
  scaling: column
  linear_path: false
  embedding: gcn
  input_dropout: 0
  node_dropout: 0
  hidden_channels: 32
  hops: 2
  residual: true
  norm: layer
  degree_features: true
  num_layers: 2
  k: 2
  num_convs: 1
  conv_channels: 16
  dropout: 0.3
  grid_dropout: 0
sampler:
  batch_size: 1024
  fanout: null
train:
  consistency: 0
  steps: 1000
  lr: 0.03
  weight_decay: 0
  averaging: 0.98
  eval_every: 25
  patience: 300
