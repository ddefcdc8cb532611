package testcluster

import (
	"fmt"
	"strings"
)

// image is never pulled, since no Pod really runs.
const image = "example.invalid/app:1"

// Services is n of Service, named from service-0.
func Services(n int) string { return repeat(n, "service", Service) }

// Service is a small application of 7 objects, all with this name and "app"
// label. Kubernetes derives 6 more: a ReplicaSet, 3 Pods, Endpoints and an
// EndpointSlice. Like every workload here, it names no namespace.
func Service(name string) string {
	return strings.ReplaceAll(`---
apiVersion: v1
kind: ServiceAccount
metadata: {name: NAME, labels: {app: NAME}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: NAME, labels: {app: NAME}}
data: {LOG_LEVEL: info}
---
apiVersion: v1
kind: Secret
metadata: {name: NAME, labels: {app: NAME}}
stringData: {PASSWORD: not-a-real-password}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: NAME, labels: {app: NAME}}
rules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: NAME, labels: {app: NAME}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: NAME}
subjects: [{kind: ServiceAccount, name: NAME}]
---
apiVersion: v1
kind: Service
metadata: {name: NAME, labels: {app: NAME}}
spec: {selector: {app: NAME}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME, labels: {app: NAME}}
spec:
  replicas: 3
  selector: {matchLabels: {app: NAME}}
  template:
    metadata: {labels: {app: NAME}}
    spec:
      serviceAccountName: NAME
      containers:
      - name: app
        image: `+image+`
        envFrom: [{configMapRef: {name: NAME}}, {secretRef: {name: NAME}}]
`, "NAME", fmt.Sprintf("%q", name))
}

// Deployment is one Deployment of that many Pods, labelled app=name.
func Deployment(name string, replicas int) string {
	return fmt.Sprintf(`---
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]q, labels: {app: %[1]q}}
spec: %[2]s
`, name, deploymentSpec(name, "default", replicas))
}

// Job is a Job of one Pod, labelled app=name, that is not retried.
func Job(name string) string {
	return fmt.Sprintf(`---
apiVersion: batch/v1
kind: Job
metadata: {name: %[1]q, labels: {app: %[1]q}}
spec:
  backoffLimit: 0
  template: {spec: {restartPolicy: Never, containers: [{name: app, image: %[2]q}]}}
`, name, image)
}

// ConfigMaps is n ConfigMaps, named from config-0 and labelled app=config.
func ConfigMaps(n int) string {
	return repeat(n, "config", func(name string) string {
		return fmt.Sprintf(`---
apiVersion: v1
kind: ConfigMap
metadata: {name: %s, labels: {app: config}}
data: {key: value}
`, name)
	})
}

func deploymentSpec(app, account string, replicas int) string {
	return fmt.Sprintf("{replicas: %[3]d, selector: {matchLabels: {app: %[1]q}}, "+
		"template: {metadata: {labels: {app: %[1]q}}, "+
		"spec: {serviceAccountName: %[2]q, containers: [{name: app, image: %[4]q}]}}}", app, account, replicas, image)
}

func repeat(n int, prefix string, manifest func(name string) string) string {
	var all strings.Builder
	for i := range n {
		all.WriteString(manifest(fmt.Sprintf("%s-%d", prefix, i)))
	}
	return all.String()
}
