{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "teardown.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "teardown.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # An empty list would let everybody in.
    - from: {{ .Values.networkPolicy.from | default (list (dict "podSelector" dict)) | toJson }}
      ports: [{port: http}, {port: grpc}]
{{- end }}
