# docker compose -f deploy/compose.yaml up -d --build
name: trimtab

services:
  trimtab:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: trimtab:local
    environment:
      TRIMTAB_UPSTREAM: ${TRIMTAB_UPSTREAM:-http://host.docker.internal:11434}
      TRIMTAB_STORE: redis://redis:6379/0
      TRIMTAB_POLICIES: /etc/trimtab/policies
      TRIMTAB_WORKERS: ${TRIMTAB_WORKERS:-2}
      TRIMTAB_LOG_FORMAT: ${TRIMTAB_LOG_FORMAT:-text}
      # Opens the page and the ledger. Set it in your shell, or in a .env file beside this one.
      TRIMTAB_ADMIN_KEY: ${TRIMTAB_ADMIN_KEY:-}
      TRIMTAB_ALLOW_HOSTS: trimtab,${TRIMTAB_ALLOW_HOSTS:-}
      TRIMTAB_DRAIN_SECONDS: "60"
    stop_grace_period: 70s
    ports:
      - ${BIND_ADDRESS:-127.0.0.1}:11435:11435
    volumes:
      - ${POLICY_DIR:-./policies}:/etc/trimtab/policies:ro
    extra_hosts:
      - host.docker.internal:host-gateway
    read_only: true
    tmpfs:
      - /tmp
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    networks: [default, store]
    depends_on:
      redis:
        condition: service_healthy
    restart: unless-stopped

  redis:
    image: redis:7.4-alpine
    # When memory is full, writes fail and are counted. No note is ever evicted.
    command: [redis-server, --appendonly, "yes", --appendfsync, everysec, --maxmemory, 512mb, --maxmemory-policy, noeviction]
    volumes:
      - redis:/data
    networks: [store]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.53.4
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:-admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/trimtab.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]
    restart: unless-stopped

networks:
  store:
    internal: true

volumes:
  redis:
  prometheus:
  grafana:
