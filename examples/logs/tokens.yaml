# A token budget, to try on the made-up requests in usage.csv.
domain: llm
costs:
  tokens: {before: 1000, after: json usage.total_tokens}
descriptors:
  - key: account
    rate_limit: {unit: minute, requests_per_unit: 20000, cost: tokens}
