version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - misspell
    - nilerr
    - nolintlint
    - rowserrcheck
    - sqlclosecheck
    - unconvert
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    errcheck:
      exclude-functions:
        - (*database/sql.Tx).Rollback # deferred, and a no-op after Commit
    depguard:
      rules:
        kafka-go-only-in-kafkaio:
          files: ["**/*.go", "!$test", "!**/kafkaio/**", "!**/examples/**", "!**/integration/**", "!**/bench/**", "!**/internal/deps/**"]
          deny:
            - pkg: github.com/segmentio/kafka-go
              desc: only kafkaio imports kafka-go
  exclusions:
    generated: disable
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
