{{- $database := .Values.database.existingSecret }}
{{- $scheme := ternary "HTTP" "HTTPS" .Values.tls.behindProxy }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "teardown.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if $database }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- else }}
    # Only one process can have the file open.
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "teardown.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "teardown.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "teardown.name" . }}
      automountServiceAccountToken: {{ include "teardown.servesThisCluster" . | default "false" }}
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      containers:
        - name: teardownd
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --http-addr=:8080
            - --grpc-addr=:9090
            - --retention={{ .Values.retention }}
            - --log-level={{ .Values.logLevel }}
            {{- if $database }}
            - --database-url-file=/database/{{ .Values.database.key }}
            {{- else }}
            - --data-dir=/data
            {{- end }}
            {{- if .Values.tls.behindProxy }}
            - --behind-tls-proxy
            {{- else }}
            - --tls-cert-file=/tls/tls.crt
            - --tls-key-file=/tls/tls.key
            {{- end }}
            {{- if .Values.clusters.existingSecret }}
            - --kubeconfig=/clusters/{{ .Values.clusters.key }}
            {{- end }}
            {{- range .Values.clusters.contexts }}
            - {{ printf "--cluster=%s" . | quote }}
            {{- end }}
            {{- range .Values.tokenAudiences }}
            - {{ printf "--token-audience=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: grpc, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if and $database (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
          # Serve on until the Service has stopped sending callers here.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- if $database }}
            - {name: database, mountPath: /database, readOnly: true}
            {{- else }}
            - {name: data, mountPath: /data}
            {{- end }}
            {{- if not .Values.tls.behindProxy }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- if .Values.clusters.existingSecret }}
            - {name: clusters, mountPath: /clusters, readOnly: true}
            {{- end }}
      volumes:
        {{- if $database }}
        - name: database
          secret: {secretName: {{ quote $database }}}
        {{- else }}
        - name: data
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default (include "teardown.name" .) | quote }}
        {{- end }}
        {{- if not .Values.tls.behindProxy }}
        - name: tls
          secret: {secretName: {{ include "teardown.tlsSecret" . | quote }}}
        {{- end }}
        {{- with .Values.clusters.existingSecret }}
        - name: clusters
          secret: {secretName: {{ quote . }}}
        {{- end }}
      {{- if $database }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "teardown.selector" . | nindent 14 }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
