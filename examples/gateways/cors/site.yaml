# For an API that browsers call from another origin.
domain: site
sources:
  ip: client
  method: method
descriptors:
  # A browser asks with OPTIONS before most calls, so those get a limit of their own.
  - key: method
    value: OPTIONS
    descriptors:
      - key: ip
        rate_limit: {unit: minute, requests_per_unit: 600}
  # All other methods count together.
  - key: method
    value: "*"
    share_threshold: true
    descriptors:
      - key: ip
        rate_limit: {unit: minute, requests_per_unit: 60}
