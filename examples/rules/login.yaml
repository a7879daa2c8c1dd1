# Password guessing, limited by user and by address.
#
#   CL.CHECK login user=ada AND ip=203.0.113.7
domain: login
descriptors:
  - key: user
    rate_limit:
      algorithm: log
      period: 15m
      requests_per_unit: 5

  - key: ip
    rate_limit:
      algorithm: sliding
      unit: hour
      requests_per_unit: 100

  # The office has a descriptor with no limit, so the rule above does not reach it.
  - key: ip
    value: "198.51.100.*"

  # Blocked.
  - key: ip
    value: 192.0.2.66
    rate_limit:
      unit: second
      requests_per_unit: 0
