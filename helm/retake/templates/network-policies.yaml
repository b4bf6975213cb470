{{- if .Values.networkPolicy.enabled }}
{{- $orchestrators := include "retake.selector" (list . "orchestrator") | fromYaml }}
{{- $release := list (dict "podSelector" (dict "matchLabels" (omit $orchestrators "app.kubernetes.io/component"))) }}
{{- $rules := dict "orchestrator" (list (dict "from" (concat $release .Values.networkPolicy.clients))) }}
{{- if not .Values.externalRedis.existingSecret }}
{{- $_ := set $rules "redis" (list (dict "from" (list (dict "podSelector" (dict "matchLabels" $orchestrators))))) }}
{{- end }}
{{- if .Values.jaeger.enabled }}
{{- $_ := set $rules "jaeger" $rules.orchestrator }}
{{- end }}
{{- range include "retake.pools" . | fromYaml | keys }}
{{- $_ := set $rules . list }}
{{- end }}
{{- range $component, $ingress := $rules }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "retake.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "retake.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress: {{- toYaml $ingress | nindent 4 }}
{{- end }}
{{- end }}
