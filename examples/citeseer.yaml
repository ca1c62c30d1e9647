# lgcn-dist dataset citeseer data/citeseer
# lgcn-dist train examples/citeseer.yaml [model.name=gcn]
# Chosen on validation accuracy. With so few labels, smoothing, dropout and the consistency loss do most of the work.
output: runs/citeseer
data:
  nodes: data/citeseer/nodes.parquet
  edges: data/citeseer/edges.parquet
model:
  scaling: row
  hidden_channels: 64
  hops: 5
  k: 4
  conv_channels: 1
  dropout: 0.25
  grid_dropout: 0.9
  input_dropout: 0.2
  node_dropout: 0.5
sampler:
  unlabelled: 1024
  max_nodes: null
train:
  steps: 500
  lr: 0.025
  weight_decay: 0.0015
  consistency: 1.25
  temperature: 0.3
  averaging: 0.95
  eval_every: 10
  patience: 200
