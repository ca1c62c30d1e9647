# Tolokers (Platonov et al., 2023): which workers of a crowdsourcing platform were banned. Two classes.
# Bring the set yourself, as the Parquet tables named below.
# lgcn-dist train examples/tolokers.yaml
output: runs/tolokers
task: node
data:
  nodes: data/tolokers/nodes.parquet
  edges: data/tolokers/edges.parquet
model:
  name: sage
  hidden_channels: 32
  num_layers: 2
  residual: true
  norm: layer
  dropout: 0.1
  input_dropout: 0
  node_dropout: 0
  scaling: column
  degree_features: true
  node_embedding: 0
sampler:
  batch_size: 8192
  fanout: null
  max_nodes: null
train:
  steps: 150
  lr: 0.01
  weight_decay: 0
  consistency: 0
  averaging: 0
  eval_every: 10
  patience: null
  metric: roc_auc
