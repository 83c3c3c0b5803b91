"""Models that look things up in large tables."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from .layers import Step, chain, linear, noise


def recommender(batch: int = 16384, tables: int = 26, width: int = 128) -> Step:
    """Pooled embedding look-ups, their pairwise products and a dense network, as in DLRM."""
    weights = [noise(1 << 20, width) * 0.1 for _ in range(tables)]
    ids = torch.randint(1 << 20, (tables, batch, 8))
    dense = [linear(tables * tables, 1024), nn.ReLU(), linear(1024, 1024), nn.ReLU(), linear(1024, 256)]

    def interact(ids: Any) -> Any:
        pooled = torch.stack([F.embedding(row, table).sum(1) for row, table in zip(ids, weights)], 1)
        return torch.bmm(pooled, pooled.transpose(1, 2)).flatten(1)

    return chain(ids, [interact, *dense])


def vector_search(queries: int = 256, width: int = 768, shard: int = 1 << 19, best: int = 100) -> Step:
    """The exact nearest neighbours of each query among two million passages, in four shards."""
    shards = [noise(shard, width) for _ in range(4)]

    def run(x: Any) -> Any:
        x = F.normalize(x)
        found = [F.linear(x, passages).topk(best) for passages in shards]
        scores = torch.cat([top.values for top in found], 1)
        ids = torch.cat([top.indices + number * shard for number, top in enumerate(found)], 1)
        return ids.gather(1, scores.topk(best).indices)

    return chain(noise(queries, width), [run])
