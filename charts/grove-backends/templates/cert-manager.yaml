{{- if and .Values.webhook.enabled .Values.webhook.certManager.enabled }}
{{- $name := include "grove.name" . }}
{{- $issuer := .Values.webhook.certManager.issuerRef }}
{{- if not $issuer }}
{{- /* A lasting CA, so that the API server still trusts a pod that has not reloaded a renewal. */}}
{{- $issuer = dict "name" (printf "%s-ca" $name) }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "grove.metadata" (list . "-root") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "grove.metadata" (list . "-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: grove-backends-ca
  duration: 87600h
  secretName: {{ $name }}-ca
  issuerRef:
    name: {{ $name }}-root
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "grove.metadata" (list . "-ca") | nindent 2 }}
spec:
  ca:
    secretName: {{ $name }}-ca
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "grove.metadata" (list . "") | nindent 2 }}
spec:
  secretName: {{ $name }}-issued
  dnsNames:
    - {{ $name }}.{{ .Release.Namespace }}.svc
  issuerRef:
    {{- toYaml $issuer | nindent 4 }}
{{- end }}
