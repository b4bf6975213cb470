{{- if not .Values.externalRedis.existingSecret }}
apiVersion: v1
kind: Service
metadata: {{- include "retake.metadata" (list . "redis") | nindent 2 }}
spec:
  selector: {{- include "retake.selector" (list . "redis") | nindent 4 }}
  ports:
    - { name: redis, port: 6379, targetPort: redis }
{{- end }}
