"""Which counts of common GPUs hold a model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from batchinference.sizing.footprint import GIB, Footprint, Layout, working_bytes

# GiB that a process can use, which is less than the name says.
GPUS = {
    "L4": 22.0,
    "A10G": 22.0,
    "A100-40GB": 39.4,
    "L40S": 44.4,
    "A100-80GB": 79.2,
    "H100": 79.2,
    "H200": 139.8,
    "B200": 178.3,
}
# vLLM's default for --gpu-memory-utilization.
DEFAULT_SHARE = 0.92
NODE_GPUS = 8
MOST_GPUS = 128
_COUNTS = (1, 2, 4, *range(NODE_GPUS, MOST_GPUS + 1, NODE_GPUS))


class Fit(NamedTuple):
    layout: Layout
    cache_bytes: int  # on each GPU
    requests: float  # of the full context, at once

    @property
    def nodes(self) -> int:
        return max(1, self.layout.gpus // NODE_GPUS)

    def spec(self, context: int) -> dict[str, Any]:
        """Every field that depends on the choice, so that pasting it leaves no older value in force."""
        tensor, pipeline = self.layout
        return {
            "model": {"maxModelLen": context, "tensorParallelSize": tensor, "pipelineParallelSize": pipeline},
            "resources": {"gpus": self.layout.gpus // self.nodes},
            "nodesPerWorker": self.nodes,
        }


def fit(model: Footprint, layout: Layout, usable_gib: float) -> Fit | None:
    cache = int(usable_gib * GIB) - model.fixed_bytes(layout)
    requests = cache / model.request_bytes(layout)
    return Fit(layout, cache, requests) if requests >= 1 and model.can_split(layout) else None


def fits(model: Footprint, usable_gib: float) -> Iterator[Fit]:
    """From the fewest GPUs up. A layer is split within a node as far as it goes, since a pipeline leaves GPUs idle."""
    for count in _COUNTS:
        layouts = (Layout(tensor, count // tensor) for tensor in (8, 4, 2, 1) if tensor <= count)
        if found := next(filter(None, (fit(model, layout, usable_gib) for layout in layouts)), None):
            yield found


def fewest_for_weights(weight_bytes: int, usable_gib: float) -> int | None:
    """A floor that holds for any architecture."""
    return next((n for n in _COUNTS if weight_bytes / n + working_bytes(n) < usable_gib * GIB), None)
