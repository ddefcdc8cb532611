apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "teardown.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- if include "teardown.servesThisCluster" . }}
{{- $role := printf "%s:%s" .Release.Namespace (include "teardown.name" .) }}
---
# teardownd may delete nothing itself: a job runs as its caller.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role | quote }}
  labels:
    {{- include "teardown.labels" . | nindent 4 }}
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [""]
    resources: [users, groups, serviceaccounts]
    verbs: [impersonate]
  # UIDs and extras. RBAC has no pattern for userextras/KEY.
  - apiGroups: [authentication.k8s.io]
    resources: ["*"]
    verbs: [impersonate]
  # Its UID tells this cluster from another at the same address.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role | quote }}
  labels:
    {{- include "teardown.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $role | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "teardown.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
