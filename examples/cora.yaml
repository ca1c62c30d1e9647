# lgcn-dist dataset cora data/cora
# lgcn-dist train examples/cora.yaml [model.name=gcn]
# Chosen on validation accuracy. With so few labels, the model needs heavy dropout and a narrow LGCL.
output: runs/cora
data:
  nodes: data/cora/nodes.parquet
  edges: data/cora/edges.parquet
model:
  scaling: row
  hidden_channels: 32
  k: 8
  conv_channels: 4
  classifier: gcn
  input_dropout: 0.8
  dropout: 0.9
train:
  steps: 300
  lr: 0.02
  weight_decay: 0.0005
  eval_every: 5
  patience: null
