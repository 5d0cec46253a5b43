# Kafka, two workers and a replay, to try Driftwell on one machine. See docs/deployment.md.
name: driftwell

x-driftwell: &driftwell
  image: driftwell:0.3.0
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-worker: &worker
  <<: *driftwell
  command: [worker]
  environment:
    DRIFTWELL_BOOTSTRAP: kafka:9092
    DRIFTWELL_HTTP_HOST: 0.0.0.0
    DRIFTWELL_HTTP_PORT: "8080"
    DRIFTWELL_DASHBOARD_TOKEN: ${DRIFTWELL_DASHBOARD_TOKEN:?set it to a password of at least 16 characters}
  restart: unless-stopped
  stop_grace_period: 45s
  healthcheck:
    test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8080/healthz')"]
    interval: 10s
    start_period: 60s

services:
  kafka:
    image: apache/kafka:4.4.0
    env_file: kubernetes/overlays/development/kafka.env
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      timeout: 15s
      retries: 12

  # Two services, because replicas that share a port range can be given the same port.
  worker:
    <<: *worker
    # Only here: two services that build one tag at once can fail.
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    depends_on:
      kafka: {condition: service_healthy}
    ports: ["127.0.0.1:8080:8080"]

  worker-2:
    <<: *worker
    pull_policy: never
    depends_on: [worker]
    ports: ["127.0.0.1:8081:8080"]

  replay:
    <<: *driftwell
    pull_policy: never
    depends_on: [worker]
    command: [replay, sine2-abrupt, --keys, "4", --rate, "500"]
    environment:
      DRIFTWELL_BOOTSTRAP: kafka:9092

volumes:
  kafka:
