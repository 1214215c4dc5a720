"""The same job on Ray Data LLM, on vLLM's own Python: `python ray_job.py MODEL INPUT OUTPUT ENGINE_JSON`."""

import json
import sys
from pathlib import Path

import ray
from ray.data.llm import build_processor, vLLMEngineProcessorConfig

model, source, output, engine = sys.argv[1:]
# Its stages each claim a CPU, which a small machine does not have to give.
ray.init(num_cpus=8, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=1 << 30)
config = vLLMEngineProcessorConfig(
    model_source=model,
    engine_kwargs=json.loads(engine),
    placement_group_config={"bundles": [{"CPU": 1}]},
    concurrency=1,
)
processor = build_processor(
    config,
    preprocess=lambda row: {
        "messages": row["body"]["messages"],
        "sampling_params": {name: row["body"][name] for name in ("temperature", "max_tokens", "ignore_eos")},
    },
    postprocess=lambda row: {"custom_id": row["custom_id"], "answer": row["generated_text"]},
)
rows = [json.loads(line) for line in Path(source).read_bytes().splitlines()]
answers = processor(ray.data.from_items(rows, override_num_blocks=1)).take_all()
Path(output).write_text("".join(json.dumps([row["custom_id"], row["answer"]]) + "\n" for row in answers))
