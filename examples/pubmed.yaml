# lgcn-dist dataset pubmed data/pubmed
# lgcn-dist train examples/pubmed.yaml [model.name=gcn]
# Chosen on validation accuracy. With so few labels, most of the work is done by smoothing and the consistency loss.
output: runs/pubmed
data:
  nodes: data/pubmed/nodes.parquet
  edges: data/pubmed/edges.parquet
model:
  scaling: row
  hidden_channels: 32
  hops: 5
  k: 4
  conv_channels: 4
  dropout: 0.3
  grid_dropout: 0.9
  input_dropout: 0.4
  node_dropout: 0.5
sampler:
  unlabelled: 160
  max_nodes: 1970
train:
  steps: 600
  lr: 0.025
  weight_decay: 0.0015
  consistency: 1.4
  temperature: 0.3
  averaging: 0.95
  eval_every: 20
  patience: 300
