apiVersion: v1
kind: Pod
metadata:
  {{- include "retake.metadata" (list . "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    playbook: |
      steps:
        - return: Retake works
spec:
  {{- include "retake.pod" (list . (pick .Values.orchestrator "nodeSelector" "tolerations") 65532) | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: test
      {{- include "retake.container" (list . (pick .Values.workerDefaults "resources")) | nindent 6 }}
      args: [run, /etc/retake/test/playbook.yaml, --queue, {{ quote .Values.testQueue }}, --timeout, 60s]
      env:
        {{- include "retake.clientVariables" (list . "admin") | nindent 8 }}
      volumeMounts:
        - { name: playbook, mountPath: /etc/retake/test, readOnly: true }
        {{- include "retake.authorityMount" . | nindent 8 }}
  volumes:
    - name: playbook
      downwardAPI:
        items:
          - path: playbook.yaml
            fieldRef: { fieldPath: "metadata.annotations['playbook']" }
    {{- include "retake.authorityVolume" . | nindent 4 }}
