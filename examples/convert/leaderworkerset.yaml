# Two groups of a leader and two workers. Each worker calls its leader, which answers with those
# that have called. See docs/convert.md.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: chat
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 3
    leaderTemplate:
      spec:
        containers:
          - name: main
            image: python:3.11-slim
            command: [python, -c]
            args:
              - |
                import http.server, os
                ranks = {os.environ["LWS_WORKER_INDEX"]}
                class Handler(http.server.BaseHTTPRequestHandler):
                    def do_GET(self):
                        ranks.update(filter(None, [self.path[1:]]))
                        self.send_response(200)
                        self.end_headers()
                        self.wfile.write(f"{sorted(ranks)} of $(LWS_GROUP_SIZE)".encode())
                http.server.HTTPServer(("", 8080), Handler).serve_forever()
    workerTemplate:
      spec:
        containers:
          - name: main
            image: python:3.11-slim
            command: [python, -c]
            args:
              - |
                import contextlib, time, urllib.request
                while True:
                    with contextlib.suppress(OSError):
                        urllib.request.urlopen("http://$(LWS_LEADER_ADDRESS):8080/$(LWS_WORKER_INDEX)")
                    time.sleep(2)
---
apiVersion: v1
kind: Service
metadata:
  name: chat-leaders
spec:
  selector:
    leaderworkerset.sigs.k8s.io/name: chat
    leaderworkerset.sigs.k8s.io/worker-index: "0"
  ports:
    - port: 8080
