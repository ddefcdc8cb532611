{{- define "teardown.name" -}}
{{- $name := ternary .Release.Name (printf "%s-teardown" .Release.Name) (contains "teardown" .Release.Name) -}}
{{- $name | replace "." "-" -}}
{{- end -}}

{{- define "teardown.host" -}}
{{ include "teardown.name" . }}.{{ .Release.Namespace }}.svc
{{- end -}}

{{- define "teardown.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "teardown.name" .)) }}
{{- end -}}

{{- define "teardown.selector" -}}
app.kubernetes.io/name: teardown
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "teardown.labels" -}}
{{ include "teardown.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The metadata of most objects. */}}
{{- define "teardown.metadata" -}}
name: {{ include "teardown.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "teardown.labels" . | nindent 2 }}
{{- end -}}

{{/* Not empty if teardownd calls the cluster that it runs in, with its own account. */}}
{{- define "teardown.servesThisCluster" -}}
{{- if or (not .Values.clusters.existingSecret) .Values.clusters.useServiceAccount }}true{{ end -}}
{{- end -}}
