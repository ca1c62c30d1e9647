# lgcn-dist dataset cora data/cora
# lgcn-dist train examples/cora.yaml [model.name=gcn]
# Chosen on validation accuracy. With so few labels, most of the work is done by smoothing and the consistency loss.
output: runs/cora
data:
  nodes: data/cora/nodes.parquet
  edges: data/cora/edges.parquet
model:
  scaling: row
  hidden_channels: 32
  hops: 4
  k: 8
  conv_channels: 4
  dropout: 0.5
  grid_dropout: 0.5
  input_dropout: 0.5
  node_dropout: 0.5
sampler:
  unlabelled: 1024
  max_nodes: null
train:
  steps: 500
  lr: 0.01
  weight_decay: 0.0005
  consistency: 1.5
  temperature: 0.4
  averaging: 0
  eval_every: 10
  patience: 200
