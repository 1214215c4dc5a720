{{/* The name of the release's objects. It leaves room for a suffix such as -metrics in a Service's 63 characters. */}}
{{- define "batchinference.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- $name | replace "." "-" | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "batchinference.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: controller
{{- end }}

{{- define "batchinference.labels" -}}
{{ include "batchinference.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- end }}

{{/* The release's labels with more. Takes a list: the context, and the labels to add. */}}
{{- define "batchinference.labelsWith" -}}
{{- merge (include "batchinference.labels" (first .) | fromYaml) (last . | default dict) | toYaml -}}
{{- end }}

{{- define "batchinference.serviceAccount" -}}
{{- if .Values.serviceAccount.create -}}
{{- .Values.serviceAccount.name | default (include "batchinference.name" .) -}}
{{- else -}}
{{- required "serviceAccount.name is required when serviceAccount.create is false." .Values.serviceAccount.name -}}
{{- end -}}
{{- end }}

{{- define "batchinference.image" -}}
{{- $repository := required "image.repository is required. No image is published: build the Dockerfile, push it to your registry, and pass --set image.repository=REGISTRY/batchinference." .Values.image.repository -}}
{{- if regexMatch "[:@][^/]*$" $repository -}}
{{- fail "image.repository must not end in a tag or a digest: put that in image.tag or image.digest." -}}
{{- else if .Values.image.digest -}}
{{- printf "%s@%s" $repository .Values.image.digest -}}
{{- else -}}
{{- /* A values file gives an all-digit tag as a float, which would print as 2.026e+07. */ -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{- printf "%s:%v" $repository (ternary $tag (int64 $tag) (kindIs "string" $tag)) -}}
{{- end -}}
{{- end }}
