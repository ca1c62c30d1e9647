# Wikipedia pages on chameleons (Rozemberczki et al., 2019): regresses the logarithm of their traffic.
# Bring the set yourself, as the Parquet tables named below.
# lgcn-dist train examples/wiki_chameleon.yaml
output: runs/wiki_chameleon
task: node
data:
  nodes: data/wiki_chameleon/nodes.parquet
  edges: data/wiki_chameleon/edges.parquet
  target_transform: log
model:
  name: sage
  hidden_channels: 32
  num_layers: 2
  residual: true
  norm: layer
  dropout: 0.5
  input_dropout: 0
  node_dropout: 0
  scaling: column
  degree_features: true
  node_embedding: 0
sampler:
  batch_size: 2048
  fanout: null
  max_nodes: null
train:
  steps: 150
  lr: 0.01
  weight_decay: 0.0005
  consistency: 0
  averaging: 0
  eval_every: 5
  patience: null
  metric: loss
