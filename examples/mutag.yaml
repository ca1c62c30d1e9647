# MUTAG (Debnath et al., 1991): which of 188 molecules are mutagenic. Edges carry the kind of bond.
# Bring the set yourself, as the Parquet tables named below.
# lgcn-dist train examples/mutag.yaml
output: runs/mutag
task: graph
data:
  nodes: data/mutag/nodes.parquet
  edges: data/mutag/edges.parquet
  graphs: data/mutag/graphs.parquet
model:
  name: mpnn
  hidden_channels: 32
  num_layers: 2
  residual: true
  norm: layer
  dropout: 0.1
  input_dropout: 0
  scaling: column
  degree_features: false
  node_embedding: 0
  readout: sum
sampler:
  batch_size: 64
train:
  steps: 200
  lr: 0.003
  weight_decay: 0.0005
  eval_every: 10
  patience: null
  metric: roc_auc
