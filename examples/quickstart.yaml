# A leader and three workers that are scheduled together, or not at all.
# To choose a scheduler, add the label grove.io/scheduler-backend: kai (or volcano, ...).
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: quickstart
spec:
  replicas: 1
  template:
    cliques:
      - name: leader
        spec:
          replicas: 1
          podSpec:
            terminationGracePeriodSeconds: 1
            containers:
              - name: leader
                image: busybox:1.37
                command: [sleep, infinity]
                resources:
                  requests: {cpu: 100m, memory: 32Mi}
      - name: worker
        spec:
          replicas: 3
          podSpec:
            terminationGracePeriodSeconds: 1
            containers:
              - name: worker
                image: busybox:1.37
                command: [sh, -c, 'echo "my leader is $LEADER"; exec sleep infinity']
                env:
                  - name: LEADER
                    value: $(GROVE_PCS_NAME)-$(GROVE_PCS_INDEX)-leader-0.$(GROVE_HEADLESS_SERVICE)
                resources:
                  requests: {cpu: 100m, memory: 32Mi}
