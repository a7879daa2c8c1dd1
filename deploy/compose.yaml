# cellproxy before a Redis, with the example rules. See docs/reference/deploying.md.
#
#   REDIS_PASSWORD=... docker compose -f deploy/compose.yaml up --build
services:
  cellproxy:
    build:
      context: ..
      args:
        GO_IMAGE: ${GO_IMAGE:-golang:1.26}
        BASE_IMAGE: ${BASE_IMAGE:-scratch}
        VERSION: ${VERSION:-}
    environment:
      CELLPROXY_UPSTREAM: redis://:${REDIS_PASSWORD:?choose a password of letters and digits}@redis:6379
      CELLPROXY_RULES: /etc/cellproxy/rules
    volumes:
      - ../examples/rules:/etc/cellproxy/rules:ro
    ports:
      - 127.0.0.1:${PROXY_PORT:-6380}:6380
      - 127.0.0.1:${METRICS_PORT:-9380}:9380
    depends_on: [redis]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  # No client reaches a container from its loopback, so without a password both Redis's
  # protected mode and cellproxy's would have to be turned off.
  redis:
    image: ${REDIS_IMAGE:-redis:8.0}
    command: [redis-server, --dir, /data, --appendonly, "yes", --requirepass, "${REDIS_PASSWORD}"]
    volumes:
      - data:/data
    restart: unless-stopped

volumes:
  data:
