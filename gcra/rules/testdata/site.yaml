domain: site
sources:
  ip: client
  path: path
descriptors:
  - key: path
    value: /login
    descriptors:
      - key: ip
        rate_limit: {algorithm: log, period: 15m, requests_per_unit: 2}
  - key: user
    rate_limit: {algorithm: log, unit: hour, requests_per_unit: 100}
