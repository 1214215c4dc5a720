# Classifies each row of a CSV file into a JSON schema. The reviews are made up.
#
#   batchinference run examples/classify-csv/job.yaml      # on this machine; the answers are in out/results.jsonl
#   batchinference submit examples/classify-csv/job.yaml --output pvc://CLAIM/classify-csv --wait
#
# The model is small enough for a CPU. Its answers fit the schema, but do not trust its judgement.
apiVersion: batchinference.dev/v1alpha1
kind: BatchInference
metadata:
  name: classify-csv
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
    dtype: float32 # most CPUs emulate the model's own bfloat16, slowly
    maxModelLen: 1024
    enforceEager: true # compiling would take longer than the job
    structuredOutputs:
      backend: xgrammar
      disable_any_whitespace: true # a small model may otherwise pad its JSON until the tokens run out
  input:
    uri: reviews.csv
    idColumn: id
    systemPrompt: You classify product reviews, and answer in JSON.
    prompt: |-
      A review of a {{ product }}: {{ review }}
      Is its sentiment positive or negative?
    defaults:
      max_tokens: 32
      temperature: 0
      response_format:
        type: json_schema
        json_schema:
          name: verdict
          schema:
            type: object
            properties:
              sentiment: {type: string, enum: [positive, negative]}
            required: [sentiment]
            additionalProperties: false
  output:
    uri: out
  resources:
    gpus: 0
  env:
    # GiB for the engine's cache on the CPU. By default it takes most of the memory.
    - {name: VLLM_CPU_KVCACHE_SPACE, value: "1"}
