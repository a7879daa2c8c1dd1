# What the first release does not read.
domain: e
descriptors:
  - key: account
    rate_limits:
      - {name: rate, unit: minute, requests_per_unit: 15}
      - {name: monthly, algorithm: calendar, unit: month, requests_per_unit: 40}
