domain: api
costs:
  tokens: {before: 100, after: json usage.total_tokens}
  images: {before: 0}
descriptors:
  - key: account
    rate_limits:
      - {name: calls, unit: minute, requests_per_unit: 2000}
      - {name: tokens, unit: minute, requests_per_unit: 1000, cost: tokens}
      - {name: streams, concurrent: 1}
  - key: small
    rate_limits:
      - {name: calls, unit: minute, requests_per_unit: 2}
      - {name: tokens, unit: minute, requests_per_unit: 1000, cost: tokens}
  - {key: painter, rate_limit: {unit: minute, requests_per_unit: 5, cost: images}}
  - {key: smooth, rate_limit: {algorithm: gcra, unit: hour, requests_per_unit: 1000, cost: tokens}}
