{{- /* files/permissions.yaml is generated, so this grants what `grove-backends rbac` prints. */}}
{{- $permissions := .Files.Get "files/permissions.yaml" | replace "LEASE_NAME" (include "grove.leaseName" .) | fromYaml }}
{{- $namespaced := concat $permissions.core.namespaced .Values.rbac.extraRules }}
{{- $cluster := concat $permissions.core.cluster .Values.rbac.extraClusterRules }}
{{- range $name, $needs := $permissions.backends }}
{{- if or (not $.Values.backends.enabled) (has $name $.Values.backends.enabled) }}
{{- $namespaced = concat $namespaced $needs.namespaced }}
{{- $cluster = concat $cluster $needs.cluster }}
{{- end }}
{{- end }}
{{- range .Values.templateBackends }}
{{- $template := include "grove.templateBackend" . | fromYaml }}
{{- if or (not $.Values.backends.enabled) (has $template.name $.Values.backends.enabled) }}
{{- range $template.writes }}
{{- $namespaced = append $namespaced (dict "apiGroups" (list .group) "resources" (list .plural) "verbs" $permissions.writeVerbs) }}
{{- end }}
{{- end }}
{{- end }}
{{- with .Values.watchNamespaces }}
{{- $cluster = append $cluster (dict "apiGroups" (list "") "resources" (list "namespaces") "resourceNames" . "verbs" (list "get")) }}
{{- end }}

{{- /* Rules by namespace, where "" is the whole cluster. */}}
{{- $scopes := dict "" (ternary (concat $namespaced $cluster) $cluster (empty .Values.watchNamespaces)) }}
{{- range .Values.watchNamespaces }}
{{- $_ := set $scopes . $namespaced }}
{{- end }}
{{- if .Values.watchNamespaces }}
{{- range .Values.config.claimTemplateNamespaces }}
{{- $_ := set $scopes . (concat (get $scopes . | default list) $permissions.claimTemplates) }}
{{- end }}
{{- end }}
{{- $_ := set $scopes .Release.Namespace (concat (get $scopes .Release.Namespace | default list) $permissions.lease) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "grove.metadata" (list . "") | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- range $namespace, $rules := $scopes }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $metadata := dict "name" (include "grove.globalName" $) "labels" (include "grove.labels" $ | fromYaml) }}
{{- if $namespace }}
{{- $_ := set $metadata "namespace" $namespace }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- uniq $rules | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $metadata.name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "grove.name" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- if .Values.rbac.aggregate }}
{{- /* Kubernetes' `admin` takes in `edit`, which takes in `view`. */}}
{{- range $role, $rules := $permissions.aggregated }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "grove.globalName" $ }}-{{ $role }}
  labels:
    {{- include "grove.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}
