# Two pods of two processes each. See docs/convert.md.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: tune
spec:
  nprocPerNode: "2"
  runPolicy:
    backoffLimit: 2
  pytorchReplicaSpecs:
    Master:
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: registry.example.com/trainer:1
              command: [torchrun, train.py]
    Worker:
      replicas: 1
      template: *pod
