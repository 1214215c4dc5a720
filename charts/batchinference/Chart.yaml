apiVersion: v2
name: batchinference
description: "A Kubernetes operator for batch LLM jobs on vLLM: every answer, or the reason why not."
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
keywords: [llm, vllm, batch, inference, gpu]
