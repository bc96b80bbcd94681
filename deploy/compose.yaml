# perdure for a team, on one machine. docs/deploy.md says what to put in .env.
name: perdure

x-environment: &environment
  TEMPORAL_ADDRESS: ${TEMPORAL_ADDRESS:-temporal:7233}
  PERDURE_DATABASE_URL: postgresql://perdure:${POSTGRES_PASSWORD:?}@postgres:5432/perdure
  PERDURE_PROJECT: ${PERDURE_PROJECT:-main}
  PERDURE_PUBLIC_URL: ${PERDURE_PUBLIC_URL:-http://localhost:7878}
  PERDURE_TEMPORAL_UI_URL: ${PERDURE_TEMPORAL_UI_URL:-http://localhost:8233}
  PERDURE_ALLOWED_HOSTS: api,worker-*
  # These are passed on if they are set.
  PERDURE_MODEL:
  PERDURE_WEBHOOK_SECRET:
  PERDURE_WEBHOOK_URL:
  ANTHROPIC_API_KEY:
  OPENAI_API_KEY:
  OPENAI_BASE_URL:
  OTEL_EXPORTER_OTLP_ENDPOINT:

x-healthcheck: &healthcheck
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 60s

x-perdure: &perdure
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Longer than drain_seconds, which is 20.
  stop_grace_period: 35s
  depends_on:
    postgres: { condition: service_healthy }
    temporal: { condition: service_healthy }

x-worker: &worker
  <<: *perdure
  command: [worker]
  healthcheck:
    <<: *healthcheck
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: perdure
      POSTGRES_DB: perdure
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env, to letters and digits}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *healthcheck
      # Over TCP, which the image's first, temporary server does not listen on.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, perdure]

  # Temporal's single-binary server and its UI, on a file.
  temporal:
    image: temporalio/temporal:1.7.0
    restart: unless-stopped
    command:
      - server
      - start-dev
      - --ip=0.0.0.0
      - --port=7233
      - --ui-port=8233
      - --db-filename=/home/temporal/temporal.db
      - --sqlite-pragma=journal_mode=WAL
      - --sqlite-pragma=synchronous=FULL
      - --dynamic-config-value=history.transferProcessorMaxPollRPS=1000
      - --dynamic-config-value=history.timerProcessorMaxPollRPS=1000
      - --dynamic-config-value=history.workflowIdReuseMinimalInterval="0s"
      - --dynamic-config-value=system.enableActivityEagerExecution=true
      - --dynamic-config-value=matching.enableFairness=true
    volumes: ["temporal:/home/temporal"]
    # The UI has no sign-in, and can approve calls.
    ports: ["127.0.0.1:8233:8233"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, temporal, operator, namespace, describe, --namespace=default, --address=127.0.0.1:7233]

  api:
    <<: *perdure
    command: [serve, --no-worker, --host=0.0.0.0, --port=7878]
    environment:
      <<: *environment
      PERDURE_TOKEN: ${PERDURE_TOKEN:?set it in deploy/.env, to the admin's secret}
    volumes: ["./project:/project:ro"]
    ports: ["127.0.0.1:7878:7878"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:7878/readyz')"]

  # Containers cannot see each other's processes, so each worker is a host, with its own volume.
  worker-1:
    <<: *worker
    environment:
      <<: *environment
      PERDURE_HOST: worker-1
      PERDURE_METRICS_ADDRESS: 0.0.0.0:9464
    volumes: ["./project:/project:ro", "worker-1:/data"]

  worker-2:
    <<: *worker
    environment:
      <<: *environment
      PERDURE_HOST: worker-2
      PERDURE_METRICS_ADDRESS: 0.0.0.0:9464
    volumes: ["./project:/project:ro", "worker-2:/data"]

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/perdure/dashboard.json
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/perdure.yaml:ro
      - ./grafana/dashboard.json:/etc/perdure/dashboard.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  postgres:
  temporal:
  worker-1:
  worker-2:
  prometheus:
