# NOT RUN: no test starts Kubernetes or Istio. This patches the Deployment of Istio's
# rate limit sample. Its variables, ports, ConfigMap and EnvoyFilters stay as they are.
# Keep the rate limit filter's timeout above cellproxy's, which is 1s: see docs/reference/gateways.md.
#   kubectl patch deployment ratelimit --patch-file istio.yaml
spec:
  template:
    spec:
      containers:
        - name: ratelimit
          image: cellproxy # as you have built and pushed it: see docs/reference/deploying.md
          command: [cellproxy, envoy]
          readinessProbe:
            httpGet: {path: /healthcheck, port: 8080}
