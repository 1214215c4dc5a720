{{- $name := include "batchinference.name" . }}
{{- with .Values.metrics.serviceMonitor }}
{{- if .enabled }}
{{- if not $.Values.metrics.service.enabled }}
{{- fail "metrics.serviceMonitor.enabled needs metrics.service.enabled." }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "batchinference.labelsWith" (list $ .labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "batchinference.selector" $ | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ .interval }}}
{{- end }}
{{- end }}

{{- with .Values.metrics.podMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-engines
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "batchinference.labelsWith" (list $ .labels) | nindent 4 }}
spec:
  {{- with $.Values.watchNamespaces }}
  namespaceSelector: {matchNames: {{ toJson . }}}
  {{- else }}
  namespaceSelector: {any: true}
  {{- end }}
  selector:
    matchLabels: {batchinference.dev/stage: infer}
  podMetricsEndpoints:
    - port: progress
      path: /metrics
      interval: {{ .interval }}
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_label_batchinference_dev_name]
          targetLabel: batchinference
{{- end }}
{{- end }}

{{- with .Values.metrics.prometheusRule }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "batchinference.labelsWith" (list $ .labels) | nindent 4 }}
{{- /* Otherwise a healthy release would hide another's lack of a leader. A ServiceMonitor's job is its Service. */}}
{{- $own := printf "namespace=%q, job=\"%s-metrics\"" $.Release.Namespace $name }}
{{- $rules := $.Files.Get "files/alerts.yaml" }}
{{- if $.Values.metrics.serviceMonitor.enabled }}
{{- $rules = replace "job=~\".*batchinference.*\"" $own $rules }}
{{- end }}
spec: {{- fromYaml $rules | toYaml | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.metrics.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels: {{- include "batchinference.labelsWith" (list $ .labels) | nindent 4 }}
data:
  batchinference.json: | {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
