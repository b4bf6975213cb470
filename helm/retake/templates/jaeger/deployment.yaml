{{- if .Values.jaeger.enabled }}
{{- $self := list . "jaeger" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "retake.metadata" $self | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "retake.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "retake.selector" $self | nindent 8 }}
    spec:
      {{- include "retake.pod" (list . .Values.jaeger 10001) | nindent 6 }}
      containers:
        - name: jaeger
          {{- include "retake.container" (list . .Values.jaeger) | nindent 10 }}
          env:
            - { name: JAEGER_LISTEN_HOST, value: 0.0.0.0 }
          ports:
            - { name: otlp, containerPort: 4318 }
            - { name: ui, containerPort: 16686 }
          readinessProbe:
            tcpSocket: { port: otlp }
{{- end }}
