# Predicts Cora's citations. Its edges have no split column, so a hash of each pair splits them.
# lgcn-dist dataset cora data/cora
# lgcn-dist train examples/cora_links.yaml
output: runs/cora_links
task: link
data:
  nodes: data/cora/nodes.parquet
  edges: data/cora/edges.parquet
model:
  name: gcn
  hidden_channels: 64
  num_layers: 2
  residual: false
  norm: none
  dropout: 0.2
  input_dropout: 0
  scaling: column
  degree_features: false
  node_embedding: 0
sampler:
  batch_size: 1024
  fanout: null
  max_nodes: null
train:
  steps: 150
  lr: 0.01
  weight_decay: 0
  eval_every: 10
  patience: null
  metric: roc_auc
