{{- $backends := deepCopy .Values.backends }}
{{- range $name, $_ := .Values.templateBackends }}
{{- $_ := set $backends "templates" (append ($backends.templates | default list) (printf "backend-%s.yaml" $name)) }}
{{- end }}
{{- $config := merge (deepCopy .Values.config) (dict "waiterImage" (include "grove.image" .)) }}
{{- $_ := set $config "backends" $backends }}
{{- if .Values.webhook.enabled }}
{{- $_ := set $config "webhook" (dict "certFile" "/etc/webhook/tls.crt" "keyFile" "/etc/webhook/tls.key") }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "grove.metadata" (list . "") | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml $config | nindent 4 }}
  {{- range $name, $template := .Values.templateBackends }}
  backend-{{ $name }}.yaml: {{ include "grove.templateBackend" $template | toJson }}
  {{- end }}
