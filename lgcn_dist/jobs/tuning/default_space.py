"""What `tune` searches unless `tune.space` says otherwise. docs/tuning.md repeats the table."""

from lgcn_dist.config import Config

# A row is for every run, for a model, or for a task. A later row replaces an earlier one's range.
_SPACES = {
    "all": [
        "train.lr=0.001..0.03",
        "train.weight_decay=0.000001..0.05",
        "model.dropout=0..0.8",
        "model.hidden_channels=32|64|128",
        "model.num_layers=1..3",
    ],
    "lgcn": ["model.k=2|4|8|16", "model.num_layers=1..2", "model.conv_channels=1|4|16"],
    "gat": ["model.heads=1|2|4|8"],
    "node": ["model.input_dropout=0..0.8", "model.scaling=robust|column|row"],
    "link": ["train.weight_decay=0|0.00001|0.0001", "model.dropout=0..0.5"],
    "graph": ["model.readout=mean|sum|max", "model.dropout=0..0.5"],
}


def default_space(config: Config) -> list[str]:
    entries = [entry for row in ("all", config.model.name, config.task) for entry in _SPACES.get(row, [])]
    if isinstance(config.sampler.fanout, list):  # it has one entry for each hop
        return [entry for entry in entries if not entry.startswith("model.num_layers=")]
    return entries
