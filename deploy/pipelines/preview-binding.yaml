# Apply in each preview's namespace when you deploy it. A RoleBinding also covers
# the Namespace that it is in, so pipelines can delete previews and nothing else.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: preview-cleaner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: preview-cleaner}
subjects:
  - {kind: ServiceAccount, namespace: ci, name: preview-cleaner}
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: preview-cleaners}
