# A job in two stages: four workers train, and then one pod evaluates.
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: training
spec:
  replicas: 1
  runPolicy:
    backoffLimit: 3
    activeDeadlineSeconds: 86400
    ttlSecondsAfterFinished: 3600
    podFailurePolicy:
      rules:
        - action: Ignore
          onPodConditions: [{type: DisruptionTarget}]
        - action: FailJob
          onExitCodes: {operator: In, values: [42]}
  template:
    cliques:
      - name: train
        framework: PyTorch
        spec:
          replicas: 4
          podSpec:
            terminationGracePeriodSeconds: 1
            containers:
              - name: main
                image: busybox:1.37
                # With a PyTorch image: [torchrun, train.py]
                command: [sh, -c, 'echo "rank $RANK of $WORLD_SIZE, attempt $GROVE_ATTEMPT"; sleep 60']
                resources:
                  requests: {cpu: 100m, memory: 32Mi}
      - name: eval
        dependsOn: [train]
        spec:
          podSpec:
            containers:
              - name: main
                image: busybox:1.37
                command: [echo, evaluated]
                resources:
                  requests: {cpu: 100m, memory: 32Mi}
