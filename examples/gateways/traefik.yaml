# Dynamic configuration for Traefik's file provider. docs/reference/gateways.md has the flags that go with it.
http:
  middlewares:
    cellproxy:
      chain:
        middlewares: [cellproxy-before, cellproxy-ask, cellproxy-after]
    # An empty value removes a header. A balancer would pass these three on as a visitor wrote them.
    cellproxy-before:
      headers:
        customRequestHeaders:
          X-Forwarded-Uri: ""
          X-Forwarded-Method: ""
          X-Forwarded-Host: ""
          X-Cellproxy-Token: '{{ env "CELLPROXY_TOKEN" }}'
    cellproxy-ask:
      forwardAuth:
        address: http://127.0.0.1:8380/auth/site # "site" is the rules' domain
        # This keeps a balancer's X-Forwarded-For. Traefik fills in the headers that were removed.
        trustForwardHeader: true
    cellproxy-after:
      headers:
        customRequestHeaders:
          X-Cellproxy-Token: ""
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
