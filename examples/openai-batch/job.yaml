# Runs a file that was written for OpenAI's Batch API, unchanged. out/results.jsonl has that API's line format.
#
#   batchinference run examples/openai-batch/job.yaml
#   batchinference submit examples/openai-batch/job.yaml --output pvc://CLAIM/openai-batch --wait
#
# The file's requests name gpt-4o-mini. The model below answers them, and a warning says so.
apiVersion: batchinference.dev/v1alpha1
kind: BatchInference
metadata:
  name: openai-batch
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
    dtype: float32 # most CPUs emulate the model's own bfloat16, slowly
    maxModelLen: 1024
    enforceEager: true # compiling would take longer than the job
  input:
    uri: batch.jsonl
  output:
    uri: out
  resources:
    gpus: 0
  env:
    # GiB for the engine's cache on the CPU. By default it takes most of the memory.
    - {name: VLLM_CPU_KVCACHE_SPACE, value: "1"}
