{{- range $component, $settings := include "retake.scalable" . | fromYaml }}
{{- if $settings.autoscaling.enabled }}
{{- $metadata := include "retake.metadata" (list $ $component) }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- $metadata | nindent 2 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ (fromYaml $metadata).name }} }
  minReplicas: {{ $settings.autoscaling.minReplicas }}
  maxReplicas: {{ $settings.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: {{ $settings.autoscaling.targetCPUUtilization }} }
{{- end }}
{{- end }}
