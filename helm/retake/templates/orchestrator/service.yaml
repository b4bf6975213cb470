apiVersion: v1
kind: Service
metadata:
  {{- include "retake.metadata" (list . "orchestrator") | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "retake.selector" (list . "orchestrator") | nindent 4 }}
  ports:
    - name: api
      port: {{ .Values.service.port }}
      targetPort: api
      appProtocol: {{ if .Values.tls.existingSecret }}https{{ else }}kubernetes.io/h2c{{ end }}
