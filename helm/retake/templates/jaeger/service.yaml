{{- if .Values.jaeger.enabled }}
apiVersion: v1
kind: Service
metadata: {{- include "retake.metadata" (list . "jaeger") | nindent 2 }}
spec:
  selector: {{- include "retake.selector" (list . "jaeger") | nindent 4 }}
  ports:
    - { name: otlp, port: 4318, targetPort: otlp }
    - { name: ui, port: 16686, targetPort: ui }
{{- end }}
