# An LLM API with two plans. The gateway in front sets X-Account and X-Plan: see nginx.conf or Caddyfile.
domain: llm
sources:
  plan: header X-Plan
  account: header X-Account
  everyone: constant all
costs:
  # A request is charged 1,000 tokens at first, and in the end what its response reports.
  tokens: {before: 1000, after: json usage.total_tokens}
descriptors:
  - key: plan
    value: pro
    descriptors:
      - key: account
        rate_limits:
          - {name: calls, unit: minute, requests_per_unit: 600}
          - {name: tokens, algorithm: calendar, unit: month, requests_per_unit: 5000000, cost: tokens}
          - {name: streams, concurrent: 20}
  # Any other plan is the free one.
  - key: plan
    descriptors:
      - key: account
        rate_limits:
          - {name: calls, unit: minute, requests_per_unit: 60}
          - {name: tokens, algorithm: calendar, unit: month, requests_per_unit: 100000, cost: tokens}
          - {name: streams, concurrent: 2}
  # What the model's server can carry.
  - key: everyone
    rate_limit: {concurrent: 200}
