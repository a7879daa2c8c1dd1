version: "2"

run:
  build-tags: [clients, cellmodule, envoyservice, reallog, traefik]

linters:
  default: standard
  enable: [errorlint, misspell, revive, unconvert]
  settings:
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB,*rapid.T"}]
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unreachable-code
        - name: var-naming
  exclusions:
    presets: [std-error-handling]
    rules:
      # Only the public packages must document every exported name.
      - path: ^(internal|cmd)/
        linters: [revive]
        text: "^exported:"
      # Redis 6 has no CLUSTER SHARDS.
      - linters: [staticcheck]
        text: ClusterSlots is deprecated

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]
