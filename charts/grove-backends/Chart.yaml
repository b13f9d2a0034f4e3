apiVersion: v2
name: grove-backends
description: Gang-schedule multi-node AI workloads on whichever Kubernetes scheduler you have
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [gang-scheduling, gpu, operator]
annotations:
  licenses: Apache-2.0
