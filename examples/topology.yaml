# Each replica must fit in one rack. `grove-backends compare` on this file shows how each
# scheduler would hold that. The node labels are the sandbox's; put your cluster's in their place.
apiVersion: grove.io/v1alpha1
kind: ClusterTopologyBinding
metadata:
  name: datacenter
spec:
  levels:
    - {domain: zone, key: topology.kubernetes.io/zone}
    - {domain: block, key: example.com/block}
    - {domain: rack, key: example.com/rack}
    - {domain: host, key: kubernetes.io/hostname}
---
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: racked
spec:
  replicas: 2
  template:
    topologyConstraint:
      topologyName: datacenter
      pack:
        required: rack
    schedulingPolicy:
      scheduleTimeoutSeconds: 300
      preemptible: false
      placement: Pack
    cliques:
      - name: leader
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
      - name: worker
        spec:
          replicas: 3
          podSpec: *engine
