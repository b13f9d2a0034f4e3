# The built-in coscheduling backend, written without Python. config.yaml loads it.
name: coscheduling-template
description: The Coscheduling plugin of scheduler-plugins, as a template.
schedulerNames: [scheduler-plugins-scheduler]
podAffinity: true
writes:
  - {group: scheduling.x-k8s.io, plural: podgroups, kind: PodGroup, versions: [v1alpha1]}
objects:
  - apiVersion: scheduling.x-k8s.io/v1alpha1
    kind: PodGroup
    metadata:
      name: "{{ gang.name }}"
    spec:
      minMember: "{{ gang.minimum or 1 }}"
      minResources: "{{ gang.minResources or none }}"
      scheduleTimeoutSeconds: "{{ gang.scheduleTimeoutSeconds }}"
marks:
  labels:
    scheduling.x-k8s.io/pod-group: "{{ gang.name }}"
verdicts:
  allOrNothing: {verdict: enforced, detail: the PodGroup's minMember}
  roleMinimums: {verdict: "{{ gang.byTotal.verdict }}", detail: "{{ gang.byTotal.detail }}"}
  minResources: {verdict: approximated, detail: "checked against free capacity, not reserved"}
  scheduleTimeoutSeconds: {verdict: enforced, detail: the PodGroup's scheduleTimeoutSeconds}
  priorityClassName: {verdict: enforced, detail: set on every pod}
