{{- if not .Values.externalRedis.existingSecret }}
{{- $self := list . "redis" }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "retake.metadata" $self | nindent 2 }}
spec:
  serviceName: {{ include "retake.name" . }}-redis
  replicas: 1
  selector:
    matchLabels: {{- include "retake.selector" $self | nindent 6 }}
  template:
    metadata:
      # Without the version, so that upgrading Retake does not restart Redis.
      labels: {{- include "retake.selector" $self | nindent 8 }}
      annotations: {{ toJson .Values.redis.podAnnotations }}
    spec:
      {{- include "retake.pod" (list . .Values.redis 999) | nindent 6 }}
      containers:
        - name: redis
          {{- include "retake.container" (list . .Values.redis) | nindent 10 }}
          command: [redis-server]
          args: [
            --dir, /data, --save, "", --appendonly, "yes", --appendfsync, always,
            --maxmemory, {{ quote .Values.redis.maxmemory }}, --maxmemory-policy, noeviction,
            --requirepass, $(REDISCLI_AUTH),
          ]
          env:
            {{- include "retake.secretVariable" (list "REDISCLI_AUTH" (include "retake.redisSecret" .) "password") | nindent 12 }}
          ports:
            - { name: redis, containerPort: 6379 }
          # It is not ready while it loads its data, and must not be restarted for that.
          readinessProbe:
            exec: { command: [redis-cli, -e, ping] }
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: { port: redis }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.redis.storage.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote .Values.redis.storage.size }} }
{{- end }}
