"""`batchinference render`."""

import json
from pathlib import Path

import yaml

from batchinference.api import manifest
from batchinference.api.status import Execution, StageName, Status
from batchinference.controller.render import render_job
from batchinference.controller.settings import Settings


def render_manifest(file: Path, image: str | None) -> None:
    resource = manifest.load(file)
    settings = Settings(image=image) if image else Settings()
    stages: list[StageName] = ["prepare", "preflight", "infer", "finalize"]
    if not resource.spec.preflight:
        stages.remove("preflight")
    jobs = [
        render_job(resource, Status(attempt=1, execution=Execution(stage=stage, serial=n, run=int(n > 1))), settings)
        for n, stage in enumerate(stages, 1)
    ]
    # Through JSON, or YAML would write the parts that the Jobs share as anchors.
    print(yaml.safe_dump_all(json.loads(json.dumps(jobs)), sort_keys=False, width=120), end="")
