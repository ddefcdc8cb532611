{{- if and (gt (int .Values.replicas) 1) (not .Values.database.existingSecret) }}
{{- fail "more than one replica needs PostgreSQL: set database.existingSecret" }}
{{- end }}
{{- if ne (empty .Values.clusters.existingSecret) (empty .Values.clusters.contexts) }}
{{- fail "clusters.existingSecret and clusters.contexts go together: set both" }}
{{- end }}
{{- if and .Values.tls.behindProxy .Values.tls.existingSecret }}
{{- fail "tls.behindProxy serves no TLS: unset it, or tls.existingSecret" }}
{{- end }}
