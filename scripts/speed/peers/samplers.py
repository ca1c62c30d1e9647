"""Each library's C++ sampler. A layer gets a block with only the rows that the next one needs."""

from functools import cached_property

import numpy as np
import torch


class PygBlock:
    def __init__(self, indptr, indices, sources, edge_attr=None):
        self.indptr, self.indices, self.sources, self.edge_attr = indptr, indices, int(sources), edge_attr
        self.rows, self.edges = len(indptr) - 1, len(indices)

    def mean(self, x):
        shape = self.rows, self.sources
        matrix = torch.sparse_csr_tensor(self.indptr, self.indices, torch.ones(self.edges), shape)
        return torch.sparse.mm(matrix, x, "mean")

    @cached_property
    def edge_index(self):
        return torch._convert_indices_from_csr_to_coo(self.indptr, self.indices, transpose=True)


class PygGraph:
    def __init__(self, indptr, indices, fanouts, edge_attr=None):
        import pyg_lib

        self._sample, self._fanouts = pyg_lib.sampler.neighbor_sample, list(fanouts)
        self.indptr, self.indices, self._edge_attr = indptr, indices, edge_attr

    def sample(self, seeds):
        """The nodes, the blocks from the outermost, and the number of edges drawn."""
        has_attr = self._edge_attr is not None
        src, dst, nodes, ids, by_hop, edges_by_hop = self._sample(
            self.indptr, self.indices, seeds, self._fanouts, csc=True, return_edge_id=has_attr
        )
        within, edges = np.cumsum(by_hop), np.cumsum(edges_by_hop)
        indptr = torch._convert_indices_from_coo_to_csr(dst, int(within[-2]))
        attr = self._edge_attr.index_select(0, ids) if has_attr else None
        blocks = [
            PygBlock(indptr[: rows + 1], src[:count], sources, attr[:count] if has_attr else None)
            for rows, sources, count in zip(within, within[1:], edges, strict=False)
        ]
        return nodes, blocks[::-1], len(src)

    def block_of(self, indptr, indices):
        return PygBlock(indptr, indices, len(self.indptr) - 1)


class DglBlock:
    def __init__(self, dgl, block):
        self._dgl, self._block = dgl, block
        self.rows, self.sources, self.edges = block.num_dst_nodes(), block.num_src_nodes(), block.num_edges()

    def mean(self, x):
        return self._dgl.ops.copy_u_mean(self._block, x)

    @property
    def indptr(self):
        return self._block.adj_tensors("csc")[0]

    @property
    def indices(self):
        return self._block.adj_tensors("csc")[1]


class DglGraph:
    def __init__(self, indptr, indices, fanouts):
        import dgl

        self._dgl, self.indptr, self.indices = dgl, indptr, indices
        self._graph = dgl.graph(("csc", (indptr, indices, indices[:0])))
        # The fused sampler keeps a table of all nodes from one call to the next.
        self._sampler = dgl.dataloading.NeighborSampler(list(fanouts)[::-1])

    def sample(self, seeds):
        """Unlike pyg-lib, DGL draws anew at each hop for the nodes that it already has."""
        nodes, _, sampled = self._sampler.sample(self._graph, seeds)
        blocks = [DglBlock(self._dgl, block) for block in sampled]
        return nodes, blocks, sum(block.edges for block in blocks)

    def block_of(self, indptr, indices):
        sizes = {"num_src_nodes": len(self.indptr) - 1, "num_dst_nodes": len(indptr) - 1}
        return DglBlock(self._dgl, self._dgl.create_block(("csc", (indptr, indices, indices[:0])), **sizes))


GRAPHS = {"dgl": DglGraph, "pyg": PygGraph}
