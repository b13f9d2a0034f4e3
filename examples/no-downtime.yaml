# One replica of a server that needs all its pods, and keeps answering while it is changed.
# docs/no-downtime.md updates it, moves it to another scheduler, and adds a role.
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: chat
spec:
  replicas: 1
  updateStrategy:
    # Start a second copy, and touch the first only once that one serves.
    maxSurge: 1
    maxUnavailable: 0
    # A Ready pod gets traffic only once every node and load balancer has heard of it.
    minReadySeconds: 5
  template:
    cliques:
      - name: leader
        labels: {role: leader}
        spec:
          replicas: 1
          podSpec:
            containers:
              - name: main
                image: python:3.11-slim
                command: [python, /app/server.py, leader]
                env: [{name: VERSION, value: "1"}]
                # Ready must mean "can answer": this fails until both workers have joined.
                # Without it, the old copy would go while the new one still loads.
                readinessProbe:
                  httpGet: {port: 8000}
                  periodSeconds: 1
                  timeoutSeconds: 5
                # Requests still arrive for a moment after a pod is deleted. Keep answering.
                lifecycle:
                  preStop: {exec: {command: [sleep, "5"]}}
                resources:
                  requests: {cpu: 50m, memory: 32Mi}
                volumeMounts: [{name: app, mountPath: /app}]
            volumes: [{name: app, configMap: {name: chat}}]
      - name: worker
        spec:
          replicas: 2
          podSpec:
            containers:
              - name: main
                image: python:3.11-slim
                command: [python, /app/server.py, worker]
                env: [{name: VERSION, value: "1"}]
                # Workers are deleted with their leader, which needs them until its last answer.
                # This must fit in terminationGracePeriodSeconds, which is 30 by default.
                lifecycle:
                  preStop: {exec: {command: [sleep, "7"]}}
                resources:
                  requests: {cpu: 50m, memory: 32Mi}
                volumeMounts: [{name: app, mountPath: /app}]
            volumes: [{name: app, configMap: {name: chat}}]
---
apiVersion: v1
kind: Service
metadata:
  name: chat
spec:
  # No replica index here, so that the extra replica's leader is selected too.
  selector: {app.kubernetes.io/part-of: chat, role: leader}
  ports: [{port: 80, targetPort: 8000}]
---
# A stand-in for a model server. An answer names the role and version of each pod behind it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: chat
data:
  server.py: |
    import contextlib, http.server, os, signal, socket, sys, threading, time

    ROLE = sys.argv[1]
    ME = f"{ROLE}={os.environ['VERSION']}"
    # Each replica has its own leader, so the two copies never mix.
    LEADER = "{GROVE_PCS_NAME}-{GROVE_PCS_INDEX}-leader-0.{GROVE_HEADLESS_SERVICE}"
    links = []

    def ask(link):
        with contextlib.suppress(OSError):
            link.sendall(b"?")
            if part := link.recv(100):
                return part.decode()
        links.remove(link)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            parts = sorted([ME, *filter(None, map(ask, list(links)))])
            whole = sum(part.startswith("worker=") for part in parts) >= 2
            self.send_response(200 if whole else 503)
            self.end_headers()
            self.wfile.write(" ".join(parts).encode() + b"\n")

        def log_message(self, *_):
            pass

    def lead():
        server = http.server.HTTPServer(("", 8000), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        door = socket.create_server(("", 9000))
        while True:
            links.append(door.accept()[0])

    def follow():
        leader = LEADER.format_map(os.environ), 9000
        while True:
            with contextlib.suppress(OSError), socket.create_connection(leader, 2) as link:
                link.settimeout(None)
                while link.recv(1):
                    link.sendall(ME.encode())
            time.sleep(0.5)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    lead() if ROLE == "leader" else follow()
