groups:
  - name: grove-backends
    rules:
      - alert: GroveBackendsHasNoLeader
        expr: absent(grove_backends_leader{job="grove-backends"} == 1)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No replica is reconciling.
          description: Running pods are unharmed, but none is created or replaced.
      - alert: GroveBackendsWatchIsDead
        expr: grove_backends_watches_healthy{job="grove-backends"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} cannot watch the API server."
          description: Its log names the kind. The usual cause is a missing RBAC rule.
      - alert: GroveBackendsOperatorsOverlap
        expr: grove_backends_contested_namespaces{job="grove-backends"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} leaves some of its namespaces to another operator."
          description: Its log names them and the other. Give each namespace to one operator.
      - alert: GroveBackendsReconcilesFail
        expr: >-
          sum by (kind) (rate(grove_backends_reconcile_errors_total{job="grove-backends"}[5m]))
          / sum by (kind) (rate(grove_backends_reconcile_seconds_count{job="grove-backends"}[5m]))
          > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of {{ $labels.kind }} passes fail."
          description: The leader's log names the objects.
      - alert: GroveBackendsIsBehind
        expr: min_over_time(grove_backends_queue_depth{job="grove-backends"}[10m]) > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The work queue does not drain.
          description: Give the operator more CPU or maxInFlight, or split it by namespace.
      - alert: GroveBackendsRequestsFail
        expr: >-
          sum(rate(grove_backends_api_requests_total{job="grove-backends", code=~"0|401|403|429|5.."}[5m]))
          / sum(rate(grove_backends_api_requests_total{job="grove-backends"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server refuses or drops over a tenth of the operator's requests.
          description: 403 is RBAC, a quota or an admission policy; 429 is throttling.
      - alert: GroveBackendsGangsArePending
        expr: sum by (backend) (grove_backends_gangs{job="grove-backends", phase="Pending"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Gangs on {{ $labels.backend }} have been waiting for an hour."
          description: "`kubectl get podgangs -A` and `grove-backends explain` say why."
      - alert: GroveBackendsGangsKeepRestarting
        expr: sum by (backend) (increase(grove_backends_gang_terminations_total{job="grove-backends"}[1h])) > 3
        labels: {severity: warning}
        annotations:
          summary: "Gangs on {{ $labels.backend }} were terminated over three times in an hour."
          description: Look for crashing containers or lost nodes in the sets' events.
      - alert: GroveBackendsPromiseIsBroken
        expr: sum by (backend, promise) (grove_backends_broken_promises{job="grove-backends"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Gangs on {{ $labels.backend }} run without {{ $labels.promise }}."
          description: "`grove-backends explain` has the evidence, and `grove-backends doctor` the cause."
