"""Makes a model know its nodes in tables whose ids have turned from integers to strings, or back."""

from lgcn_dist.config import Config
from lgcn_dist.jobs.prepare import find_graph, store_of
from lgcn_dist.tables.ids import usual_hash


def hashing_ids_like(config: Config, trained: Config, fingerprint: str) -> Config:
    """Returns `config`, set to hash ids as the model did that has these settings and this input."""
    if config.data.hash_ids_as != "auto":
        return config
    hash_as = trained.data.hash_ids_as
    # Older models did not record it, but their graph tells if it is still there.
    if hash_as == "auto" and (graph := find_graph(store_of(config), fingerprint, "auto")):
        hash_as = usual_hash(graph.manifest.graph_id_type or graph.manifest.id_type)
    return config.replace(data=config.data.replace(hash_ids_as=hash_as))
