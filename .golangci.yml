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
          files: ["**/*.go", "!$test", "!**/kafkaio/**", "!**/examples/**", "!**/integration/**", "!**/bench/**"]
          deny:
            - pkg: github.com/segmentio/kafka-go
              desc: only kafkaio imports kafka-go
        product-does-not-import-testing:
          files: ["**/*.go", "!$test", "!**/internal/testing/**", "!**/integration/**", "!**/bench/**"]
          deny:
            - pkg: github.com/postroom/postroom/internal/testing
              desc: only tests and benchmarks import it; internal/devserver starts private servers
        admin-imports-point-down:
          files: ["**/admin/*.go", "**/admin/*/*.go", "!$test"]
          deny:
            - pkg: github.com/postroom/postroom/console
        kafkaio-imports-point-down:
          files: ["**/kafkaio/**", "!$test"]
          deny:
            - pkg: github.com/postroom/postroom/console
            - pkg: github.com/postroom/postroom/admin
        kafkaio-parts-know-only-transport:
          files: ["**/kafkaio/internal/**", "!$test"]
          deny:
            - pkg: github.com/postroom/postroom/relay
            - pkg: github.com/postroom/postroom/inbox
            - pkg: github.com/postroom/postroom/outbox
            - pkg: github.com/postroom/postroom/pgio
        kafkaio-broker-is-the-base:
          files: ["**/kafkaio/internal/broker/*.go", "!$test"]
          deny:
            - pkg: github.com/postroom/postroom/kafkaio
        kafkaio-batch-does-no-io:
          files: ["**/kafkaio/internal/batch/*.go", "!$test"]
          deny:
            - pkg: github.com/postroom/postroom/kafkaio
            - pkg: database/sql
            - pkg: net$
            - pkg: os$
        telemetry-imports-point-down:
          files: ["**/telemetry/*.go", "**/telemetry/*/*.go", "!$test"]
          deny:
            - pkg: github.com/postroom/postroom/console
            - pkg: github.com/postroom/postroom/admin
            - pkg: github.com/postroom/postroom/kafkaio
        relay-imports-point-down:
          files: ["**/relay/*.go", "**/relay/*/*.go", "!$test"]
          deny:
            - pkg: github.com/postroom/postroom/console
            - pkg: github.com/postroom/postroom/admin
            - pkg: github.com/postroom/postroom/kafkaio
            - pkg: github.com/postroom/postroom/telemetry
        relay-plan-does-no-io:
          list-mode: strict
          files: ["**/relay/internal/plan/*.go", "**/relay/relaydata/*.go", "!$test"]
          allow:
            - bytes$
            - cmp$
            - crypto/sha256$
            - encoding/binary$
            - errors$
            - fmt$
            - maps$
            - math$
            - slices$
            - sort$
            - time$
            - github.com/postroom/postroom/internal/state$
            - github.com/postroom/postroom/internal/store/relay/relaydata$
            - github.com/postroom/postroom/internal/transport$
            - github.com/postroom/postroom/internal/wire/text$
        inbox-imports-point-down:
          files: ["**/inbox/*.go", "**/inbox/*/*.go", "!$test"]
          deny:
            - pkg: github.com/postroom/postroom/console
            - pkg: github.com/postroom/postroom/admin
            - pkg: github.com/postroom/postroom/kafkaio
            - pkg: github.com/postroom/postroom/telemetry
            - pkg: github.com/postroom/postroom/relay
        once-imports-point-down:
          files: ["**/once/*.go", "**/once/*/*.go", "!$test"]
          deny:
            - pkg: github.com/postroom/postroom/console
            - pkg: github.com/postroom/postroom/admin
            - pkg: github.com/postroom/postroom/kafkaio
            - pkg: github.com/postroom/postroom/telemetry
            - pkg: github.com/postroom/postroom/relay
            - pkg: github.com/postroom/postroom/inbox
        outbox-imports-point-down:
          files: ["**/outbox/*.go", "**/outbox/*/*.go", "!$test"]
          deny:
            - pkg: github.com/postroom/postroom/console
            - pkg: github.com/postroom/postroom/admin
            - pkg: github.com/postroom/postroom/kafkaio
            - pkg: github.com/postroom/postroom/telemetry
            - pkg: github.com/postroom/postroom/relay
            - pkg: github.com/postroom/postroom/inbox
            - pkg: github.com/postroom/postroom/once
        pgio-imports-point-down:
          files: ["**/pgio/*.go", "**/pgio/*/*.go", "!$test"]
          deny:
            - pkg: github.com/postroom/postroom/console
            - pkg: github.com/postroom/postroom/admin
            - pkg: github.com/postroom/postroom/kafkaio
            - pkg: github.com/postroom/postroom/telemetry
            - pkg: github.com/postroom/postroom/relay
            - pkg: github.com/postroom/postroom/inbox
            - pkg: github.com/postroom/postroom/once
            - pkg: github.com/postroom/postroom/outbox
        retry-imports-point-down:
          files: ["**/retry/*.go", "**/retry/*/*.go", "!$test"]
          deny:
            - pkg: github.com/postroom/postroom/console
            - pkg: github.com/postroom/postroom/admin
            - pkg: github.com/postroom/postroom/kafkaio
            - pkg: github.com/postroom/postroom/telemetry
            - pkg: github.com/postroom/postroom/relay
            - pkg: github.com/postroom/postroom/inbox
            - pkg: github.com/postroom/postroom/once
            - pkg: github.com/postroom/postroom/outbox
            - pkg: github.com/postroom/postroom/pgio
  exclusions:
    generated: disable
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
