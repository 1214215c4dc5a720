"""`batchinference cancel`."""

from batchinference.cli.cluster import Cluster, status_of
from batchinference.cli.refusal import tell
from batchinference.cli.status import follow


async def cancel_job(cluster: Cluster, name: str, wait: bool) -> int:
    job = await cluster.job(name)
    status = status_of(job)
    if status.phase.terminal and status.observed_generation >= job["metadata"]["generation"]:
        tell(f"{name} has already ended: {status.phase}.")
    else:
        job = await cluster.change(name, {"spec": {"cancel": True}})
        tell(f"Cancelling {name}. The answers so far go to {job['spec']['output']['uri']}.")
    if wait:
        await follow(cluster, job, as_json=False)
    return 0
