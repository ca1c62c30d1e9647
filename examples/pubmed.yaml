# lgcn-dist dataset pubmed data/pubmed
# lgcn-dist train examples/pubmed.yaml [model.name=gcn]
# Chosen on validation accuracy. With so few labels, smoothing, dropout and the consistency loss do most of the work.
output: runs/pubmed
data:
  nodes: data/pubmed/nodes.parquet
  edges: data/pubmed/edges.parquet
model:
  scaling: column
  linear_path: false
  embedding: smoothed
  hidden_channels: 16
  hops: 8
  k: 4
  conv_channels: 1
  dropout: 0.1
  grid_dropout: 0.9
  input_dropout: 0.2
  node_dropout: 0.2
sampler:
  batch_size: 20
  unlabelled: 16
  max_nodes: 1970
train:
  steps: 300
  lr: 0.015
  weight_decay: 0.008
  consistency: 1
  temperature: 0.4
  averaging: 0.95
  eval_every: 20
  patience: null
