# lgcn-dist dataset citeseer data/citeseer
# lgcn-dist train examples/citeseer.yaml [model.name=gcn]
# Chosen on validation accuracy. With so few labels, smoothing, dropout and the consistency loss do most of the work.
output: runs/citeseer
data:
  nodes: data/citeseer/nodes.parquet
  edges: data/citeseer/edges.parquet
model:
  scaling: column
  linear_path: false
  embedding: smoothed
  hidden_channels: 32
  hops: 6
  k: 2
  conv_channels: 1
  dropout: 0.2
  grid_dropout: 0.9
  input_dropout: 0.3
  node_dropout: 0.4
sampler:
  unlabelled: 1024
  max_nodes: null
train:
  steps: 400
  lr: 0.015
  weight_decay: 0.035
  consistency: 2
  temperature: 0.4
  averaging: 0.95
  eval_every: 10
  patience: null
