# Three questions for a small model on the CPU, so any cluster with a default storage class can run it.
#
#   kubectl apply -f examples/quickstart.yaml
#   kubectl get bi quickstart --watch
#
# The answers are in answers/results.jsonl on the claim.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: quickstart
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: batchinference.dev/v1alpha1
kind: BatchInference
metadata:
  name: quickstart
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
    dtype: float32 # most CPUs emulate the model's own bfloat16, slowly
    maxModelLen: 1024
    enforceEager: true # compiling would take longer than the job
  input:
    defaults:
      max_tokens: 64
      temperature: 0
    requests:
      - custom_id: capital
        body:
          messages:
            - {role: user, content: "What is the capital of France?"}
      - custom_id: planet
        body:
          messages:
            - {role: user, content: "In one sentence, what is Jupiter?"}
      - custom_id: greeting
        body:
          messages:
            - {role: user, content: "Say hello to a new colleague."}
  output:
    uri: pvc://quickstart/answers
  resources:
    gpus: 0
    memory: 6Gi
  env:
    # GiB for the engine's cache on the CPU. By default it takes most of the node's memory.
    - {name: VLLM_CPU_KVCACHE_SPACE, value: "1"}
