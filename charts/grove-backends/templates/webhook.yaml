{{- if .Values.webhook.enabled }}
{{- $name := include "grove.name" . }}
{{- $caBundle := "" }}
{{- if not .Values.webhook.certManager.enabled }}
{{- /* A new certificate at each upgrade would not match the one that the running pods serve. */}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (printf "%s-webhook" $name)).data }}
{{- if not $data }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $ca := genCA "grove-backends-ca" 3650 }}
{{- $certificate := genSignedCert "grove-backends" nil (list $host) 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $certificate.Cert) "tls.key" (b64enc $certificate.Key) }}
{{- end }}
{{- $caBundle = get $data "ca.crt" }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "grove.metadata" (list . "-webhook") | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
---
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "grove.globalName" . }}
  labels:
    {{- include "grove.labels" . | nindent 4 }}
  annotations:
    # AKS would otherwise take over each namespaceSelector, and the next upgrade would conflict.
    admissions.enforcer/disabled: "true"
    {{- if .Values.webhook.certManager.enabled }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
    {{- end }}
webhooks:
  {{- range $plural := list "podcliquesets" "clustertopologybindings" }}
  - name: {{ $plural }}.grove.io
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
    {{- if and $.Values.watchNamespaces (eq $plural "clustertopologybindings") }}
    # Bindings are shared, so one team's operator being down must not lock them.
    failurePolicy: Ignore
    {{- else }}
    failurePolicy: {{ $.Values.webhook.failurePolicy }}
    {{- end }}
    {{- if and $.Values.watchNamespaces (eq $plural "podcliquesets") }}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: {{ toJson $.Values.watchNamespaces }}
    {{- end }}
    # A v1beta1 request arrives as v1alpha1, so pods of an earlier release can answer it too.
    matchPolicy: Equivalent
    # No DELETE and no subresource: deleting, /scale and /status never wait for the operator.
    rules:
      - apiGroups: [grove.io]
        apiVersions: [v1alpha1]
        resources: [{{ $plural }}]
        operations: [CREATE, UPDATE]
    # Nor does removing a finalizer, which is how a foreground deletion ends.
    matchConditions:
      - name: what-we-read-has-changed
        expression: >-
          oldObject == null || !has(object.metadata.deletionTimestamp) && (
          object.?spec != oldObject.?spec ||
          object.metadata.?labels != oldObject.metadata.?labels ||
          object.metadata.?annotations != oldObject.metadata.?annotations)
    clientConfig:
      service:
        name: {{ $name }}
        namespace: {{ $.Release.Namespace | quote }}
        path: /validate
      {{- with $caBundle }}
      caBundle: {{ . }}
      {{- end }}
  {{- end }}
{{- end }}
