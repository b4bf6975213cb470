{{- range $name, $ingress := .Values.ingresses }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "retake.metadata" (list $ $name) | nindent 2 }}
  annotations: {{ toJson ($ingress.annotations | default dict) }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls:
    - { hosts: [{{ quote $ingress.host }}], secretName: {{ quote . }} }
  {{- end }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "retake.name" $ }}
                port: { name: api }
{{- end }}
