# A looser limit on pages, a tight one on logins, and an hourly one on trial.
domain: site
sources:
  ip: client
  path: path
descriptors:
  - key: ip
    rate_limits:
      - {name: minute, unit: minute, requests_per_unit: 40}
      - {name: hour, unit: hour, requests_per_unit: 100, shadow_mode: true}
  - key: path
    value: /login
    descriptors:
      - key: ip
        rate_limit: {unit: minute, requests_per_unit: 5}
