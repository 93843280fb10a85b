# Alerts for Postroom. Retries that succeed are the system at work, so no rule fires on their number alone.
# Counters are added up over a job's replicas. Gauges of a database are the same from each replica, so rules take the maximum.
groups:
  - name: postroom
    rules:
      - record: postroom:first_attempt_success:ratio_5m
        expr: |
          sum by (job, kind, name) (rate(postroom_attempts_total{attempt="first", result="success"}[5m]))
          / sum by (job, kind, name) (rate(postroom_attempts_total{attempt="first"}[5m]))
      # Of the work that was retried and has ended, the share that succeeded.
      - record: postroom:success_after_retry:ratio_15m
        expr: |
          sum by (job, kind, name) (rate(postroom_attempts_total{attempt="retry", result="success"}[15m]))
          / (
            sum by (job, kind, name) (rate(postroom_attempts_total{attempt="retry", result="success"}[15m]))
            + sum by (job, kind, name) (rate(postroom_retries_abandoned_total[15m]))
          )
      - record: postroom:retries:mean_15m
        expr: |
          sum by (job, kind, name) (rate(postroom_retries_sum[15m])) / sum by (job, kind, name) (rate(postroom_retries_count[15m]))
      - record: postroom:completion_seconds:p95_10m
        expr: |
          histogram_quantile(0.95, sum by (job, kind, name, le) (rate(postroom_completion_seconds_bucket[10m])))

      # The second half does not wait for a long retry policy to give up.
      - alert: PostroomSuccessAfterRetryFalling
        expr: |
          (
            postroom:success_after_retry:ratio_15m < 0.8
            and sum by (job, kind, name) (increase(postroom_retries_abandoned_total[15m])) >= 5
          ) or (
            sum by (job, kind, name) (increase(postroom_attempts_total{attempt="retry", result="success"}[15m])) == 0
            and sum by (job, kind, name) (increase(postroom_attempts_total{attempt="retry", result="failure"}[15m])) >= 50
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Retries of {{ $labels.kind }} {{ $labels.name }} have stopped helping."
          runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomsuccessafterretryfalling

      # Against the median of the hours before, which one earlier spike does not move. With no history, 10 seconds decide.
      - alert: PostroomLatencyRising
        expr: |
          postroom:completion_seconds:p95_10m > 10
          and sum by (job, kind, name) (increase(postroom_completion_seconds_count[10m])) >= 20
          unless postroom:completion_seconds:p95_10m <= 3 * quantile_over_time(0.5, (postroom:completion_seconds:p95_10m >= 0)[6h:5m] offset 30m)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p95 time to completion of {{ $labels.kind }} {{ $labels.name }} is far above its usual."
          runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomlatencyrising

      - alert: PostroomRetryBudgetLow
        expr: |
          min by (job, budget) (
            postroom_budget_remaining_retries / postroom_budget_burst_retries
            or postroom_shared_budget_remaining_retries / postroom_shared_budget_burst_retries
          ) < 0.2
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Retry budget {{ $labels.budget }} is running out."
          runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomretrybudgetlow

      # The second half sees dead letters whose process died, or exports no metrics.
      - alert: PostroomDeadLettersGrowing
        expr: |
          sum by (job, kind, name) (increase(postroom_dead_letters_total[10m])) >= 10
          or on (kind, name) max by (job, kind, name) (
            label_replace(label_replace(delta(postroom_parked_messages{state="dead"}[10m]), "name", "$1", "consumer", "(.*)"), "kind", "consumer", "", "")
          ) >= 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Dead letters of {{ $labels.kind }} {{ $labels.name }} are growing fast."
          runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomdeadlettersgrowing

      - alert: PostroomRelayStalled
        expr: |
          max by (job, database) (postroom_outbox_oldest_age_seconds) > 60
          or max by (job, database) (postroom_outbox_overdue_seconds) > 60
          or max by (job, database) (postroom_relay_outbox_delay_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Messages are not leaving the outbox of database {{ $labels.database }} in time."
          runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomrelaystalled

      # Where only relays export the outbox's age, it vanishes with the last of them.
      - alert: PostroomRelayGone
        expr: |
          max by (job) (max_over_time(postroom_relay_active[6h])) unless max by (job) (postroom_relay_active)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "No relay of job {{ $labels.job }} answers any more."
          runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomrelaygone

      # A waiting topic's messages move to the held table, so the outbox's age does not show them.
      - alert: PostroomTopicWaiting
        expr: max by (job, database, topic) (postroom_topic_waiting) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The relay of database {{ $labels.database }} cannot publish to topic {{ $labels.topic }}."
          runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomtopicwaiting

      - alert: PostroomWorkStalled
        expr: |
          (
            max by (job, database, kind, name) (postroom_overdue_seconds) > 300
            or max by (job, database, kind, name) (postroom_workers) == 0
              and on (job, database, kind, name)
              label_replace(label_replace(postroom_consumer_lag_offsets > 0, "name", "$1", "consumer", "(.*)"), "kind", "consumer", "", "")
          ) unless on (job, database, kind, name) postroom_paused == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Work of {{ $labels.kind }} {{ $labels.name }} is due and is not being done."
          runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomworkstalled

      - alert: PostroomUnadopted
        expr: max by (job, database) (postroom_unadopted) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Database {{ $labels.database }} was restored, copied or moved, and waits for postroom adopt."
          runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomunadopted

      - alert: PostroomUnaccounted
        expr: max by (job, database, topic, consumer) (postroom_unaccounted_messages) > 0
        labels: {severity: critical}
        annotations:
          summary: "Messages of topic {{ $labels.topic }} are lost or missing."
          runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomunaccounted

      - alert: PostroomVerificationStopped
        expr: max by (job, database) (postroom_verification_overdue_seconds) > 3600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The scheduled verification of database {{ $labels.database }} is over an hour late."
          runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomverificationstopped

      - alert: PostroomAlertsUndelivered
        expr: max by (job, database) (postroom_alert_undelivered_age_seconds) > 300
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Alerts of database {{ $labels.database }} are not reaching their receiver."
          runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomalertsundelivered

      - alert: PostroomDatabaseUnreadable
        expr: max by (job, database) (postroom_database_up) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The gauges of database {{ $labels.database }} cannot be read."
          runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomdatabaseunreadable

      # One alert for a database, however many of its outboxes are at fault.
      - alert: PostroomOutboxFault
        expr: max by (job, database, cause) (sum by (job, instance, database, cause) (postroom_relay_outbox_faults)) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "A relay cannot work on {{ $value }} of the outboxes in database {{ $labels.database }} ({{ $labels.cause }})."
          runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomoutboxfault

      - alert: PostroomDatabaseFileRefused
        expr: max by (job) (postroom_database_file_refused) == 1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job }} refuses its file of databases, and runs on an earlier list."
          runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomdatabasefilerefused
