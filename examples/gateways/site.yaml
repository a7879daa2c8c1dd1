# Rules for --http-proxy and /auth. sources says where in a request each key is found.
domain: site
sources:
  ip: client
  path: path
  method: method
descriptors:
  # Each address gets 60 requests a minute.
  - key: ip
    rate_limit: {unit: minute, requests_per_unit: 60, algorithm: gcra}
  # And of those, 5 attempts to sign in.
  - key: path
    value: /login*
    share_threshold: true # or /login;a and /login;b would have 5 each
    descriptors:
      - key: method
        value: POST
        descriptors:
          - key: ip
            rate_limit: {unit: minute, requests_per_unit: 5, algorithm: gcra}
