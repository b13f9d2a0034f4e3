apiVersion: v1
kind: Service
metadata:
  {{- include "grove.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    {{- include "grove.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
    {{- if .Values.webhook.enabled }}
    - {name: webhook, port: 443, targetPort: webhook}
    {{- end }}
