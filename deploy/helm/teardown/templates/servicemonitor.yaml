{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "teardown.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "teardown.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "teardown.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      {{- if .Values.serviceMonitor.tlsConfig }}
      scheme: https
      tlsConfig: {{ toJson .Values.serviceMonitor.tlsConfig }}
      {{- else if not .Values.tls.behindProxy }}
      scheme: https
      tlsConfig:
        serverName: {{ include "teardown.host" . }}
        ca:
          secret: {name: {{ include "teardown.tlsSecret" . | quote }}, key: ca.crt}
      {{- end }}
{{- end }}
