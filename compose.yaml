# Retake, Redis, a worker and Jaeger on one machine, for trying them out. See docs/observability.md.
#
#   export RETAKE_TOKEN=$(openssl rand -hex 16) RETAKE_WORKER_TOKEN=$(openssl rand -hex 16)
#   docker compose up --build
name: retake

x-retake: &retake
  build: .
  restart: unless-stopped

services:
  retake:
    <<: *retake
    command: [serve]
    environment:
      RETAKE_REDIS: redis://redis:6379
      RETAKE_LISTEN: 0.0.0.0:7711
      RETAKE_TOKENS: admin:admin:${RETAKE_TOKEN:?set it to a secret},worker:work:${RETAKE_WORKER_TOKEN:?set it to another}
      RETAKE_JAEGER_URL: http://localhost:16686
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
    ports: ["127.0.0.1:7711:7711"]
    depends_on: [redis, jaeger]

  worker:
    <<: *retake
    command: [worker]
    environment:
      RETAKE_SERVER: http://retake:7711
      RETAKE_TOKEN: ${RETAKE_WORKER_TOKEN}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
    # Longer than the 25 s that running jobs get.
    stop_grace_period: 35s
    depends_on: [retake]

  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    restart: unless-stopped
    volumes: ["redis:/data"]

  jaeger:
    image: jaegertracing/jaeger:2.10.0
    restart: unless-stopped
    # Its pages, and OTLP for your own clients and workers.
    ports: ["127.0.0.1:16686:16686", "127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]

volumes:
  redis:
