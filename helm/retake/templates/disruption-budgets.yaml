{{- range $component, $settings := include "retake.scalable" . | fromYaml }}
{{- if $settings.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "retake.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: {{ $settings.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "retake.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
