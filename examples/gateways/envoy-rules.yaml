# site.yaml's limits for envoy.yaml. Envoy calls the client's address remote_address.
domain: site
# With these, //login and /login?next=/ count as /login, and an IPv6 client as its /64.
sources:
  remote_address: client
  path: path
  method: method
descriptors:
  - key: remote_address
    rate_limit: {unit: minute, requests_per_unit: 60, algorithm: gcra}
  - key: path
    value: /login
    descriptors:
      - key: method
        value: POST
        descriptors:
          - key: remote_address
            rate_limit: {unit: minute, requests_per_unit: 5, algorithm: gcra}
