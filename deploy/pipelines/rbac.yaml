# Apply once. It lets pipelines read what a plan needs, and delete nothing:
# each preview grants that itself, with preview-binding.yaml.
apiVersion: v1
kind: Namespace
metadata:
  name: ci
---
# For a pipeline that runs `kubectl create token`, or runs as a Pod.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: preview-cleaner
  namespace: ci
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: preview-planner
rules:
  # To see the Namespace go, when the rights inside it have gone too.
  - apiGroups: [""]
    resources: [namespaces, persistentvolumes]
    verbs: [get, list, watch]
  # To order the deletions, and to explain one that is stuck.
  - apiGroups: [apiextensions.k8s.io, apiregistration.k8s.io, admissionregistration.k8s.io, rbac.authorization.k8s.io]
    resources:
      - customresourcedefinitions
      - apiservices
      - mutatingwebhookconfigurations
      - validatingwebhookconfigurations
      - clusterroles
      - clusterrolebindings
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: preview-planner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: preview-planner}
subjects:
  - {kind: ServiceAccount, namespace: ci, name: preview-cleaner}
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: preview-cleaners}
---
# Never bind this one with a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: preview-cleaner
rules:
  # patch detaches what is kept, stops Flux and Argo CD, and removes a named finalizer.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list, watch, delete, patch]
