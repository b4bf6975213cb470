{{- if not .Values.tokens.existingSecret }}
{{ include "retake.generatedSecret" (list . "tokens" (list "admin" "read" "submit" "work")) }}
{{- end }}
