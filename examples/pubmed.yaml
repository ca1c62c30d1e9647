# lgcn-dist dataset pubmed data/pubmed
# lgcn-dist train examples/pubmed.yaml [model.name=gcn]
# Chosen on validation accuracy. With so few labels, smoothing, dropout and the consistency loss do most of the work.
output: runs/pubmed
data:
  nodes: data/pubmed/nodes.parquet
  edges: data/pubmed/edges.parquet
model:
  scaling: column
  hidden_channels: 16
  hops: 8
  k: 4
  conv_channels: 4
  dropout: 0.8
  grid_dropout: 0.9
  input_dropout: 0.8
  node_dropout: 0.5
sampler:
  unlabelled: 16
  max_nodes: 1970
train:
  steps: 400
  lr: 0.025
  weight_decay: 0.003
  consistency: 0.4
  temperature: 0.2
  averaging: 0.95
  eval_every: 20
  patience: 300
