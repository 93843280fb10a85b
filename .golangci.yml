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
        # Imports point down. Each rule names a package, and the only folders of the product that may import it.
        console:
          files:
            - "!$test"
            - &programs "!${config-path}/{cmd,examples,integration,bench,internal/testing,internal/compat}/**"
            - "!${config-path}/console/**"
          deny: [{pkg: github.com/postroom/postroom/console}]
        admin:
          files: ["!$test", *programs, "!${config-path}/{console,admin}/**"]
          deny: [{pkg: github.com/postroom/postroom/admin}]
        kafkaio:
          files: ["!$test", *programs, "!${config-path}/{console,admin,kafkaio}/**"]
          deny: [{pkg: github.com/postroom/postroom/kafkaio}]
        registry:
          files: ["!$test", *programs, "!${config-path}/{codec,internal/gen}/**"]
          deny: [{pkg: github.com/postroom/postroom/codec}]
        telemetry:
          files: ["!$test", *programs, "!${config-path}/{console,admin,kafkaio,telemetry}/**"]
          deny: [{pkg: github.com/postroom/postroom/telemetry}]
        relay:
          files: ["!$test", *programs, "!${config-path}/{console,admin,kafkaio,telemetry,relay}/**"]
          deny: [{pkg: github.com/postroom/postroom/relay}]
        pgx-only-in-its-own-packages:
          files: ["!$test", *programs, "!${config-path}/{outbox/pgxoutbox,inbox/pgxinbox,once/pgxonce,pgxio,internal/pg/pgxtx,internal/gen/golden}/**"]
          deny: [{pkg: github.com/jackc/}, {pkg: github.com/postroom/postroom/internal/pg/pgxtx}]
        inbox:
          files: ["!$test", *programs, "!${config-path}/{console,admin,relay,inbox,flowtest}/**"]
          deny: [{pkg: github.com/postroom/postroom/inbox}]
        once:
          files: ["!$test", *programs, "!${config-path}/{console,admin,kafkaio,telemetry,relay,inbox,once}/**"]
          deny: [{pkg: github.com/postroom/postroom/once}]
        outbox:
          files: ["${config-path}/{pgio,retry,migrations}/**", "!$test"]
          deny: [{pkg: github.com/postroom/postroom/outbox}]
        only-admin-links-operators-reads:
          files: ["!$test", "!${config-path}/admin/**"]
          deny:
            - pkg: github.com/postroom/postroom/internal/store/inbox/inboxadmin
            - pkg: github.com/postroom/postroom/internal/store/relay/relayadmin
            - pkg: github.com/postroom/postroom/internal/store/once/onceadmin
        admin-leaves-sql-to-the-stores:
          files: ["${config-path}/admin/**", "!$test"]
          deny: [{pkg: database/sql}, {pkg: github.com/lib/pq}]
        stores-import-only-what-is-below:
          list-mode: lax
          files: ["${config-path}/internal/{store,transport}/**", "!$test"]
          deny: [{pkg: github.com/postroom/postroom}]
          allow:
            - github.com/postroom/postroom/internal
            - github.com/postroom/postroom/outbox$
            - github.com/postroom/postroom/retry$
        base-imports-only-base:
          list-mode: lax
          files: ["${config-path}/{retry,internal/pg,internal/run,internal/state,internal/wire}/**", "!$test"]
          deny: [{pkg: github.com/postroom/postroom}]
          allow:
            - github.com/postroom/postroom/internal/pg
            - github.com/postroom/postroom/internal/run
            - github.com/postroom/postroom/internal/state
            - github.com/postroom/postroom/internal/wire
        product-does-not-import-testing:
          files: ["!$test", "!${config-path}/{integration,bench,internal/testing}/**"]
          deny:
            - pkg: github.com/postroom/postroom/internal/testing
              desc: only tests and benchmarks import it; internal/devserver starts private servers
        kafka-go-only-in-kafkaio:
          files: ["!$test", "!${config-path}/{kafkaio,examples,integration,bench}/**"]
          deny: [{pkg: github.com/segmentio/kafka-go}]
        pure-cores-do-no-io:
          files:
            - "${config-path}/{admin/internal/account,inbox/internal/schedule,inbox/internal/decide,relay/internal/plan,relay/internal/spread,kafkaio/internal/batch,internal/store/history/rules,internal/state}/**"
            - "!$test"
          deny:
            - pkg: database/
            - pkg: net
            - pkg: os
            - pkg: syscall
            - pkg: github.com/jackc/
            - pkg: github.com/jmoiron/
            - pkg: github.com/lib/pq
            - pkg: github.com/postroom/postroom/internal/pg
            - pkg: github.com/postroom/postroom/pgio
        commands-share-only-cli:
          files: ["${config-path}/cmd/postroom/internal/{cli,render,operator}/**", "!$test"]
          deny:
            - pkg: github.com/postroom/postroom/cmd/postroom/internal/daemon
            - pkg: github.com/postroom/postroom/cmd/postroom/internal/operator

        # Rules within one area.
        kafkaio-parts-know-only-transport:
          files: ["**/kafkaio/internal/**", "!$test"]
          deny:
            - pkg: github.com/postroom/postroom/relay
            - pkg: github.com/postroom/postroom/inbox
            - pkg: github.com/postroom/postroom/outbox
            - pkg: github.com/postroom/postroom/pgio
        kafkaio-broker-and-batch-are-the-base:
          files: ["**/kafkaio/internal/{broker,batch}/*.go", "!$test"]
          deny:
            - pkg: github.com/postroom/postroom/kafkaio
        once-decide-does-no-io:
          list-mode: strict
          files: ["**/once/internal/decide/*.go", "!$test"]
          allow:
            - bytes$
            - cmp$
            - errors$
            - fmt$
            - math/rand/v2$
            - slices$
            - time$
            - github.com/postroom/postroom/internal/run/guard$
            - github.com/postroom/postroom/internal/state$
            - github.com/postroom/postroom/internal/store/once$
            - github.com/postroom/postroom/internal/wire/text$
            - github.com/postroom/postroom/retry$
        once-store-knows-no-driver:
          files: ["**/internal/store/once/*.go", "**/internal/store/budget/*.go", "!$test"]
          deny:
            - pkg: github.com/jmoiron/sqlx
              desc: use the interfaces of internal/pg/pgtx
            - pkg: github.com/lib/pq
              desc: use the interfaces of internal/pg/pgtx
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
            - hash/crc32$
            - maps$
            - math$
            - slices$
            - sort$
            - time$
            - github.com/postroom/postroom/internal/state$
            - github.com/postroom/postroom/internal/store/relay/relaydata$
            - github.com/postroom/postroom/internal/transport$
            - github.com/postroom/postroom/internal/wire$
            - github.com/postroom/postroom/internal/wire/text$
  exclusions:
    generated: disable
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
