{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "retake.name" . }}
  labels: {{ merge (include "retake.labels" (list . "orchestrator") | fromYaml) .Values.serviceMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "retake.selector" (list . "orchestrator") | nindent 6 }}
  endpoints:
    - port: api
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      authorization:
        credentials: { name: {{ include "retake.tokensSecret" . | quote }}, key: read }
      {{- if .Values.tls.existingSecret }}
      scheme: https
      tlsConfig:
        serverName: {{ include "retake.host" . }}
        {{- with .Values.tls.caKey }}
        ca:
          secret: { name: {{ quote $.Values.tls.existingSecret }}, key: {{ quote . }} }
        {{- end }}
      {{- end }}
{{- end }}
