# Embeds each row of a Parquet file. out/results.parquet has the table's own columns, and `embedding` beside them.
#
#   batchinference run examples/embed-parquet/job.yaml
#   batchinference submit examples/embed-parquet/job.yaml --output pvc://CLAIM/embed-parquet --wait
#
# articles.parquet has the columns id, topic, title and text: six made-up articles, two on each topic.
apiVersion: batchinference.dev/v1alpha1
kind: BatchInference
metadata:
  name: embed-parquet
spec:
  model:
    name: sentence-transformers/all-MiniLM-L6-v2
    dtype: float32
    enforceEager: true # compiling would take longer than the job
  input:
    uri: articles.parquet
    idColumn: id
    endpoint: /v1/embeddings
    prompt: "{{ title }}. {{ text }}"
  output:
    uri: out
    format: parquet
  resources:
    gpus: 0
  env:
    # GiB for the engine's cache on the CPU. By default it takes most of the memory.
    - {name: VLLM_CPU_KVCACHE_SPACE, value: "1"}
