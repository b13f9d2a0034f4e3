# Three replicas of a server that needs all its pods. A drain may break one replica at a time.
# docs/node-maintenance.md drains a node under it.
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: assistant
spec:
  replicas: 3
  template:
    disruptionBudget:
      maxUnavailable: 1
    cliques:
      - name: leader
        spec:
          replicas: 1
          podSpec: &pod
            terminationGracePeriodSeconds: 1
            containers:
              - name: main
                image: python:3.11-slim
                command: [sleep, infinity]
                resources:
                  requests: {cpu: 10m, memory: 16Mi}
      - name: worker
        spec:
          replicas: 2
          podSpec: *pod
