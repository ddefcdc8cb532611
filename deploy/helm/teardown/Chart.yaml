apiVersion: v2
name: teardown
description: Deletes Kubernetes objects as durable jobs
type: application
version: 0.1.0
appVersion: 0.1.0
