# ESOL (Delaney, 2004): the solubility of 1,128 molecules. Edges carry the kind of bond.
# Bring the set yourself, as the Parquet tables named below.
# lgcn-dist train examples/esol.yaml
output: runs/esol
task: graph
data:
  nodes: data/esol/nodes.parquet
  edges: data/esol/edges.parquet
  graphs: data/esol/graphs.parquet
model:
  name: mpnn
  hidden_channels: 32
  num_layers: 2
  residual: true
  norm: layer
  dropout: 0
  input_dropout: 0
  scaling: column
  degree_features: false
  node_embedding: 0
  readout: sum
sampler:
  batch_size: 64
train:
  steps: 600
  lr: 0.003
  weight_decay: 0
  eval_every: 20
  patience: null
  metric: rmse
