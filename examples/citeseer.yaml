# lgcn-dist dataset citeseer data/citeseer
# lgcn-dist train examples/citeseer.yaml [model.name=gcn]
# Chosen on validation accuracy. With so few labels, the model needs heavy dropout and a narrow LGCL.
output: runs/citeseer
data:
  nodes: data/citeseer/nodes.parquet
  edges: data/citeseer/edges.parquet
model:
  scaling: row
  hidden_channels: 64
  k: 2
  conv_channels: 2
  classifier: gcn
  input_dropout: 0.8
  dropout: 0.9
train:
  steps: 300
  lr: 0.02
  weight_decay: 0.001
  eval_every: 5
  patience: null
