# Pricing tiers for an API.
#
#   CL.CHECK api plan=free account=42 AND path=/export/users.csv
domain: api
descriptors:
  # Each account has a counter of its own.
  - key: plan
    value: free
    descriptors:
      - key: account
        rate_limit:
          unit: day
          requests_per_unit: 1000

  # 600 a minute, refilled smoothly, at most 50 at once.
  - key: plan
    value: pro
    descriptors:
      - key: account
        rate_limit:
          algorithm: gcra
          unit: minute
          requests_per_unit: 600
          burst: 50

  - key: plan
    value: internal
    descriptors:
      - key: account
        rate_limit:
          unlimited: true

  # All exports draw on one counter.
  - key: path
    value: "/export/*"
    share_threshold: true
    rate_limit:
      algorithm: sliding
      unit: hour
      requests_per_unit: 200

  # On trial: shows in the metrics what it would deny, and denies nothing.
  - key: path
    value: /search
    shadow_mode: true
    rate_limit:
      unit: second
      requests_per_unit: 20
