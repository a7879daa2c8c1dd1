# The rules that examples/logs/access.log was served under.
domain: site
sources:
  ip: client
descriptors:
  - key: ip
    rate_limit: {unit: minute, requests_per_unit: 30}
