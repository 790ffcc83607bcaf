"""Our strategies for a Trainer. The modules run under Lightning's own as well."""

from tensorcode.lightning.strategies.fused import FusedDDPStrategy, FusedStrategy
from tensorcode.lightning.strategies.sharded import ShardedStrategy

__all__ = ["FusedDDPStrategy", "FusedStrategy", "ShardedStrategy"]
