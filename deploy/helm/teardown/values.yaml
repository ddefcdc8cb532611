image:
  # Build it from deploy/Dockerfile, and push it where your nodes can pull it.
  repository: teardown
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# More than one needs a database.
replicas: 1

# The volume for jobs, unless there is a database. Uninstalling keeps it.
persistence:
  size: 5Gi
  # The default is the cluster's default class.
  storageClass: ""
  # Use this claim, and make none.
  existingClaim: ""

# Keep jobs in PostgreSQL. The whole Secret is mounted at /database, so the URL
# can name another of its keys: sslrootcert=/database/ca.crt.
database:
  existingSecret: ""
  # The key that holds the URL.
  key: url

# Serve a kubeconfig's clusters instead of this one. The whole Secret is mounted
# at /clusters. The image has no exec plugins.
clusters:
  existingSecret: ""
  # The key that holds the kubeconfig.
  key: kubeconfig
  # The contexts to serve. Callers pick one by this name.
  contexts: []
  # Also give the Pod its token and rights in this cluster, for a context whose
  # user has tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token.
  useServiceAccount: false

# By default the chart makes a certificate, which lasts ten years. Its authority
# is the key ca.crt of the Secret RELEASE-tls.
tls:
  # More names or IP addresses for it. Changing them makes a new authority.
  hosts: []
  # Use this kubernetes.io/tls Secret, and make none. Set it if the chart is
  # rendered without a cluster, as by Argo CD: each rendering would make another.
  existingSecret: ""
  # Serve in the clear, because a mesh or a sidecar ends TLS.
  behindProxy: false

# Accept only ServiceAccount tokens made for one of these audiences.
tokenAudiences: []
# How long a finished job is kept. "0" is for ever.
retention: 720h
logLevel: info
# More of teardownd's flags, and of its variables, such as OTEL_EXPORTER_OTLP_ENDPOINT.
extraArgs: []
extraEnv: []

service:
  type: ClusterIP
  annotations: {}
  httpPort: 8080
  grpcPort: 9090

serviceAccount:
  annotations: {}

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 2Gi}

# On OpenShift, set the three IDs to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

networkPolicy:
  enabled: false
  # Who may connect, Prometheus included, as NetworkPolicy peers. With none,
  # only Pods of this namespace may.
  from: []

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  # The default trusts the TLS Secret's ca.crt, and expects the Service's name.
  tlsConfig: {}
