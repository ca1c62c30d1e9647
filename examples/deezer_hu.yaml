# Deezer users in Hungary (Rozemberczki et al., 2019): which of 84 genres each likes. Nodes have no features.
# Bring the set yourself, as the Parquet tables named below.
# lgcn-dist train examples/deezer_hu.yaml
output: runs/deezer_hu
task: node
data:
  nodes: data/deezer_hu/nodes.parquet
  edges: data/deezer_hu/edges.parquet
model:
  name: sage
  hidden_channels: 32
  num_layers: 1
  residual: true
  norm: layer
  dropout: 0
  input_dropout: 0.8
  node_dropout: 0
  scaling: column
  degree_features: true
  node_embedding: 16
sampler:
  batch_size: 32768
  fanout: null
  max_nodes: null
train:
  steps: 60
  lr: 0.01
  weight_decay: 0
  consistency: 0
  averaging: 0
  eval_every: 10
  patience: null
  metric: micro_f1
