# lgcn-dist dataset cora data/cora
# lgcn-dist train examples/cora.yaml [model.name=gcn]
# Chosen on validation accuracy. With so few labels, smoothing, dropout and the consistency loss do most of the work.
output: runs/cora
data:
  nodes: data/cora/nodes.parquet
  edges: data/cora/edges.parquet
model:
  scaling: column
  linear_path: false
  embedding: smoothed
  hidden_channels: 32
  hops: 6
  k: 2
  conv_channels: 1
  dropout: 0.5
  grid_dropout: 0.9
  input_dropout: 0.6
  node_dropout: 0.5
sampler:
  unlabelled: 1024
  max_nodes: null
train:
  steps: 500
  lr: 0.015
  weight_decay: 0.012
  consistency: 2
  temperature: 0.4
  averaging: 0.95
  eval_every: 10
  patience: null
