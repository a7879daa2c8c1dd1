# NOT RUN: no test starts Traefik. This is dynamic configuration, for its file provider.
# Start cellproxy with --trusted-proxies set to Traefik's addresses.
http:
  middlewares:
    cellproxy:
      forwardAuth:
        address: http://127.0.0.1:8380/auth/site # "site" is the rules' domain
        # Traefik then sets X-Forwarded-* itself, whatever the client has sent.
        trustForwardHeader: false
  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [cellproxy]
      service: app
  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
