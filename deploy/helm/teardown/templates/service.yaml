apiVersion: v1
kind: Service
metadata:
  {{- include "teardown.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "teardown.selector" . | nindent 4 }}
  ports:
    # Without appProtocol, a mesh would take the names to mean that there is no TLS.
    - name: http
      port: {{ .Values.service.httpPort }}
      targetPort: http
      appProtocol: {{ ternary "http" "https" .Values.tls.behindProxy }}
    - name: grpc
      port: {{ .Values.service.grpcPort }}
      targetPort: grpc
      appProtocol: {{ ternary "grpc" "https" .Values.tls.behindProxy }}
