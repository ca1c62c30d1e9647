# lgcn-dist dataset cora data/cora
# lgcn-dist train examples/cora.yaml [model.name=gcn]
# Chosen on validation accuracy. With so few labels, smoothing, dropout and the consistency loss do most of the work.
output: runs/cora
data:
  nodes: data/cora/nodes.parquet
  edges: data/cora/edges.parquet
model:
  scaling: row
  hidden_channels: 64
  hops: 3
  k: 2
  classifier: gcn
  conv_channels: 2
  dropout: 0.42
  grid_dropout: 0.65
  input_dropout: 0.67
  node_dropout: 0.38
sampler:
  unlabelled: 1024
  max_nodes: null
train:
  steps: 400
  lr: 0.0166
  weight_decay: 0.00047
  consistency: 1.5
  temperature: 0.315
  averaging: 0
  eval_every: 10
  patience: 200
