# Twitch streamers (Rozemberczki et al., 2019): two classes, trained on some graphs and scored on others.
# Bring the set yourself, as the Parquet tables named below.
# lgcn-dist train examples/twitch.yaml
output: runs/twitch
task: node
data:
  nodes: data/twitch/nodes.parquet
  edges: data/twitch/edges.parquet
  inductive: true
model:
  name: sage
  hidden_channels: 16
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
  batch_size: 32768
  fanout: null
  max_nodes: null
train:
  steps: 40
  lr: 0.01
  weight_decay: 0.0005
  consistency: 0
  averaging: 0
  eval_every: 5
  patience: null
  metric: roc_auc
