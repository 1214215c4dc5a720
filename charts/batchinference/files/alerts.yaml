# Prometheus rules. They expect the labels namespace and job, which a ServiceMonitor puts on each series.
# With its own ServiceMonitor on, the chart narrows every job=~".*batchinference.*" to the release.
groups:
  - name: batchinference
    rules:
      - alert: BatchInferenceNoLeader
        expr: absent(batchinference_leader{job=~".*batchinference.*"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the batchinference operator leads.
          description: >-
            Workers carry on, but no job starts, fails or finishes. Check the operator's pods and its Lease.

      - alert: BatchInferenceReconcileErrors
        expr: sum by (namespace, job) (rate(batchinference_reconcile_errors_total{job=~".*batchinference.*"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The batchinference operator keeps failing to act on a job.
          description: Read the log of the operator in {{ $labels.namespace }}.

      - alert: BatchInferenceReconcileSlow
        expr: >-
          histogram_quantile(0.9,
            sum by (namespace, job, le) (rate(batchinference_reconcile_seconds_bucket{job=~".*batchinference.*"}[10m]))
          ) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The batchinference operator is slow, so status lags and failed jobs hold their GPUs longer.
          description: >-
            One pass in ten takes over {{ $value | humanizeDuration }}. Check the operator's CPU, the API server, and
            that the operator can reach port 8642 of job pods.

      # Failed jobs stay until they are deleted, so this looks for a rise, and ends by itself. It compares with the
      # highest count over a span, so that the gap of a change of leader does not make old failures look new.
      - alert: BatchInferenceJobFailed
        expr: >-
          max by (namespace, job, reason) (batchinference_jobs{job=~".*batchinference.*", phase="Failed"})
          > (
            max by (namespace, job, reason) (
              max_over_time(batchinference_jobs{job=~".*batchinference.*", phase="Failed"}[15m] offset 15m)
            )
            or 0 * max by (namespace, job, reason) (batchinference_jobs{job=~".*batchinference.*", phase="Failed"})
          )
        labels: {severity: warning}
        annotations:
          summary: A batch job failed with {{ $labels.reason }}.
          description: "`kubectl get bi --all-namespaces --output wide` shows which, and what to change."

      - alert: BatchInferenceRowsFailing
        expr: >-
          sum by (namespace, job) (rate(batchinference_rows_total{job=~".*batchinference.*", outcome="failed"}[10m]))
          / sum by (namespace, job) (rate(batchinference_rows_total{job=~".*batchinference.*"}[10m]))
          > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Many rows end in an error.
          description: >-
            {{ $value | humanizePercentage }} of rows fail. `kubectl get bi --all-namespaces` shows in which job, and
            its status.topErrors shows why.

      - alert: BatchInferenceGpusIdle
        expr: >-
          sum by (namespace, job) (rate(batchinference_gpu_seconds_total{job=~".*batchinference.*", state="idle"}[10m]))
          / sum by (namespace, job) (rate(batchinference_gpu_seconds_total{job=~".*batchinference.*"}[10m]))
          > 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Batch jobs hold GPUs that have no work.
          description: >-
            {{ $value | humanizePercentage }} of GPU time is idle. Check that workers can reach their output location.
