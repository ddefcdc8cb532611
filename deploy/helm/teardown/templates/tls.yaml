{{- if not (or .Values.tls.existingSecret .Values.tls.behindProxy) }}
{{- $name := include "teardown.name" . }}
{{- $host := include "teardown.host" . }}
{{- /* Loopback is for kubectl port-forward. */}}
{{- $names := list $host (printf "%s.cluster.local" $host) (trimSuffix ".svc" $host) $name "localhost" }}
{{- $addresses := list "127.0.0.1" "::1" }}
{{- range .Values.tls.hosts }}
  {{- if regexMatch "^[0-9.]+$|:" . }}{{ $addresses = append $addresses . }}{{ else }}{{ $names = append $names . }}{{ end }}
{{- end }}
{{- $hosts := concat $names $addresses | sortAlpha | join "," }}

{{- /* An upgrade keeps the certificate, since clients have been given its authority. */}}
{{- $old := lookup "v1" "Secret" .Release.Namespace (include "teardown.tlsSecret" .) }}
{{- $data := $old.data }}
{{- if ne $hosts (dig "metadata" "annotations" "teardown.dev/hosts" "" $old) }}
  {{- $ca := genCA (printf "%s-ca" $name) 3650 }}
  {{- $cert := genSignedCert $name $addresses $names 3650 $ca }}
  {{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ include "teardown.tlsSecret" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "teardown.labels" . | nindent 4 }}
  annotations:
    teardown.dev/hosts: {{ $hosts | quote }}
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
