{{- if not (or .Values.externalRedis.existingSecret .Values.redis.existingSecret) }}
{{ include "retake.generatedSecret" (list . "redis" (list "password")) }}
{{- end }}
