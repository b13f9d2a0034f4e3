# Disaggregated inference on 24 GPUs: a frontend, two prefill instances and one decode instance.
# The frontend and one instance of each kind are the base gang. Each further instance is a gang
# of its own, so it can wait for room without holding up the rest:
#   kubectl scale pcsg serving-0-decode --replicas=2
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: serving
spec:
  replicas: 1
  template:
    terminationDelay: 10m
    cliqueStartupType: CliqueStartupTypeExplicit
    podCliqueScalingGroups:
      - name: prefill
        cliqueNames: [prefill-leader, prefill-worker]
        replicas: 2
        minAvailable: 1
      - name: decode
        cliqueNames: [decode-leader, decode-worker]
        replicas: 1
        minAvailable: 1
    cliques:
      - name: frontend
        spec:
          replicas: 2
          minAvailable: 1
          startsAfter: [prefill-worker, decode-worker]
          podSpec:
            terminationGracePeriodSeconds: 1
            containers:
              - name: frontend
                image: busybox:1.37
                command: [sleep, infinity]
                resources:
                  requests: {cpu: 500m, memory: 256Mi}
      - name: prefill-leader
        spec:
          replicas: 1
          podSpec: &engine
            terminationGracePeriodSeconds: 1
            containers:
              - name: engine
                image: busybox:1.37
                command: [sleep, infinity]
                resources:
                  requests: {cpu: 1, memory: 1Gi}
                  limits: {nvidia.com/gpu: 4}
      - name: prefill-worker
        spec:
          replicas: 1
          startsAfter: [prefill-leader]
          podSpec: *engine
      - name: decode-leader
        spec:
          replicas: 1
          podSpec: *engine
      - name: decode-worker
        spec:
          replicas: 1
          startsAfter: [decode-leader]
          podSpec: *engine
