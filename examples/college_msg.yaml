# CollegeMsg (Panzarasa et al., 2009): who writes to whom later. Nodes have no features.
# The edges have a split column, which is 70/15/15 by time.
# Bring the set yourself, as the Parquet tables named below.
# lgcn-dist train examples/college_msg.yaml
output: runs/college_msg
task: link
data:
  nodes: data/college_msg/nodes.parquet
  edges: data/college_msg/edges.parquet
  directed: true
  columns:
    timestamp: timestamp
model:
  name: sage
  hidden_channels: 32
  num_layers: 2
  residual: false
  norm: none
  dropout: 0.2
  input_dropout: 0
  scaling: column
  degree_features: true
  node_embedding: 32
sampler:
  batch_size: 4096
  fanout: null
  max_nodes: null
train:
  steps: 100
  lr: 0.01
  weight_decay: 0
  eval_every: 10
  patience: null
  metric: roc_auc
