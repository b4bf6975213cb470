apiVersion: v2
name: retake
description: Retake runs jobs and retries them well
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [jobs, queue, retries, grpc, redis]
