# PROTEINS, from the TU data sets: 1,113 graphs in two classes.
# Bring the set yourself, as the Parquet tables named below.
# lgcn-dist train examples/proteins.yaml
output: runs/proteins
task: graph
data:
  nodes: data/proteins/nodes.parquet
  edges: data/proteins/edges.parquet
  graphs: data/proteins/graphs.parquet
model:
  name: gcn
  hidden_channels: 32
  num_layers: 2
  residual: true
  norm: layer
  dropout: 0.1
  input_dropout: 0
  scaling: column
  degree_features: false
  node_embedding: 0
  readout: sum
sampler:
  batch_size: 64
train:
  steps: 300
  lr: 0.003
  weight_decay: 0.0005
  eval_every: 10
  patience: null
  metric: roc_auc
