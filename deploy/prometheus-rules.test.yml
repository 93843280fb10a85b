rule_files: [prometheus-rules.yml]
evaluation_interval: 1m

tests:
  - name: a flood of retries that succeed wakes nobody
    interval: 1m
    input_series:
      - series: 'postroom_attempts_total{job="j", kind="consumer", name="billing", attempt="first", result="success"}'
        values: 0+900x60
      - series: 'postroom_attempts_total{job="j", kind="consumer", name="billing", attempt="first", result="failure"}'
        values: 0+1x20 2720+2700x39
      - series: 'postroom_attempts_total{job="j", kind="consumer", name="billing", attempt="retry", result="failure"}'
        values: 0+1x20 5420+5400x39
      - series: 'postroom_attempts_total{job="j", kind="consumer", name="billing", attempt="retry", result="success"}'
        values: 0+1x20 2720+2700x39
      - series: 'postroom_retries_abandoned_total{job="j", kind="consumer", name="billing"}'
        values: 0x30 1+1x29
      - series: 'postroom_retries_sum{job="j", kind="consumer", name="billing"}'
        values: 0+6x60
      - series: 'postroom_retries_count{job="j", kind="consumer", name="billing"}'
        values: 0+4x60
    promql_expr_test:
      - eval_time: 60m
        expr: count_over_time(ALERTS[1h])
        exp_samples: []
      - eval_time: 60m
        expr: round(100 * postroom:first_attempt_success:ratio_5m)
        exp_samples: [{labels: '{job="j", kind="consumer", name="billing"}', value: 25}]
      - eval_time: 60m
        expr: round(10 * postroom:retries:mean_15m)
        exp_samples: [{labels: '{job="j", kind="consumer", name="billing"}', value: 15}]

  - name: retries end in dead letters, or never succeed; one bad message is not enough
    interval: 1m
    input_series:
      - series: 'postroom_attempts_total{job="j", kind="consumer", name="billing", attempt="retry", result="success"}'
        values: 0+10x20 201+1x39
      - series: 'postroom_retries_abandoned_total{job="j", kind="consumer", name="billing"}'
        values: 0x20 9+9x39
      - series: 'postroom_attempts_total{job="j", kind="consumer", name="mail", attempt="retry", result="success"}'
        values: 0x60
      - series: 'postroom_attempts_total{job="j", kind="consumer", name="mail", attempt="retry", result="failure"}'
        values: 0x20 30+30x39
      - series: 'postroom_attempts_total{job="j", kind="consumer", name="search", attempt="retry", result="success"}'
        values: 0x60
      - series: 'postroom_attempts_total{job="j", kind="consumer", name="search", attempt="retry", result="failure"}'
        values: 0x20 1+1x9 10x29
      - series: 'postroom_retries_abandoned_total{job="j", kind="consumer", name="search"}'
        values: 0x30 1x29
    alert_rule_test:
      - {eval_time: 20m, alertname: PostroomSuccessAfterRetryFalling, exp_alerts: []}
      - eval_time: 40m
        alertname: PostroomSuccessAfterRetryFalling
        exp_alerts:
          - exp_labels: {job: j, kind: consumer, name: billing, severity: critical}
            exp_annotations:
              summary: Retries of consumer billing have stopped helping.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomsuccessafterretryfalling
          - exp_labels: {job: j, kind: consumer, name: mail, severity: critical}
            exp_annotations:
              summary: Retries of consumer mail have stopped helping.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomsuccessafterretryfalling
    promql_expr_test:
      - eval_time: 60m
        expr: round(100 * postroom:success_after_retry:ratio_15m{name="billing"})
        exp_samples: [{labels: '{job="j", kind="consumer", name="billing"}', value: 10}]

  - name: latency rises; work that was always slow is left alone
    interval: 1m
    input_series:
      - series: 'postroom_completion_seconds_bucket{job="j", kind="consumer", name="billing", le="1"}'
        values: 0+100x90 9000x29
      - series: 'postroom_completion_seconds_bucket{job="j", kind="consumer", name="billing", le="60"}'
        values: 0+100x120
      - series: 'postroom_completion_seconds_bucket{job="j", kind="consumer", name="billing", le="+Inf"}'
        values: 0+100x120
      - series: 'postroom_completion_seconds_count{job="j", kind="consumer", name="billing"}'
        values: 0+100x120
      - series: 'postroom_completion_seconds_bucket{job="j", kind="consumer", name="reports", le="1"}'
        values: 0x120
      - series: 'postroom_completion_seconds_bucket{job="j", kind="consumer", name="reports", le="60"}'
        values: 0+100x120
      - series: 'postroom_completion_seconds_bucket{job="j", kind="consumer", name="reports", le="+Inf"}'
        values: 0+100x120
      - series: 'postroom_completion_seconds_count{job="j", kind="consumer", name="reports"}'
        values: 0+100x120
    alert_rule_test:
      - {eval_time: 90m, alertname: PostroomLatencyRising, exp_alerts: []}
      - eval_time: 110m
        alertname: PostroomLatencyRising
        exp_alerts:
          - exp_labels: {job: j, kind: consumer, name: billing, severity: warning}
            exp_annotations:
              summary: The p95 time to completion of consumer billing is far above its usual.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomlatencyrising

  - name: a local or a shared budget runs out; a dip does not count
    interval: 1m
    input_series:
      - series: 'postroom_budget_remaining_retries{job="j", budget="psp"}'
        values: 100 100 5 100 100 10x10
      - series: 'postroom_budget_burst_retries{job="j", budget="psp"}'
        values: 100x15
      - series: 'postroom_shared_budget_remaining_retries{job="j", budget="mail", database="shop"}'
        values: 50x5 0x10
      - series: 'postroom_shared_budget_burst_retries{job="j", budget="mail", database="shop"}'
        values: 50x15
    alert_rule_test:
      - {eval_time: 2m, alertname: PostroomRetryBudgetLow, exp_alerts: []}
      - eval_time: 10m
        alertname: PostroomRetryBudgetLow
        exp_alerts:
          - exp_labels: {job: j, budget: psp, severity: warning}
            exp_annotations:
              summary: Retry budget psp is running out.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomretrybudgetlow
          - exp_labels: {job: j, budget: mail, severity: warning}
            exp_annotations:
              summary: Retry budget mail is running out.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomretrybudgetlow

  - name: dead letters grow, by either measure; an old pile does not count
    interval: 1m
    input_series:
      - series: 'postroom_dead_letters_total{job="j", kind="consumer", name="billing", reason="attempts"}'
        values: 0x10 5+5x19
      - series: 'postroom_parked_messages{job="j", database="shop", consumer="billing", state="dead"}'
        values: 0x10 5+5x19
      - series: 'postroom_parked_messages{job="j", database="shop", consumer="mail", state="dead"}'
        values: 0x10 5+5x19
      - series: 'postroom_parked_messages{job="j", database="shop", consumer="search", state="dead"}'
        values: 5000x30
    alert_rule_test:
      - {eval_time: 10m, alertname: PostroomDeadLettersGrowing, exp_alerts: []}
      - eval_time: 20m
        alertname: PostroomDeadLettersGrowing
        exp_alerts:
          - exp_labels: {job: j, kind: consumer, name: billing, severity: critical}
            exp_annotations:
              summary: Dead letters of consumer billing are growing fast.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomdeadlettersgrowing
          - exp_labels: {job: j, kind: consumer, name: mail, severity: critical}
            exp_annotations:
              summary: Dead letters of consumer mail are growing fast.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomdeadlettersgrowing

  - name: the outbox or the scheduled messages stall
    interval: 1m
    input_series:
      - series: 'postroom_outbox_oldest_age_seconds{job="j", database="shop", instance="a"}'
        values: 0 90 0 0 0 60+60x10
      - series: 'postroom_outbox_oldest_age_seconds{job="j", database="shop", instance="b"}'
        values: 0 90 0 0 0 60+60x10
      - series: 'postroom_outbox_overdue_seconds{job="j", database="mail"}'
        values: 0x4 60+60x10
    alert_rule_test:
      - {eval_time: 1m, alertname: PostroomRelayStalled, exp_alerts: []}
      - eval_time: 10m
        alertname: PostroomRelayStalled
        exp_alerts:
          - exp_labels: {job: j, database: shop, severity: critical}
            exp_annotations:
              summary: Messages are not leaving the outbox of database shop in time.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomrelaystalled
          - exp_labels: {job: j, database: mail, severity: critical}
            exp_annotations:
              summary: Messages are not leaving the outbox of database mail in time.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomrelaystalled

  - name: the last relay goes
    interval: 1m
    input_series:
      - series: 'postroom_relay_active{job="j", instance="a"}'
        values: 1x3 stale
      - series: 'postroom_relay_active{job="j", instance="b"}'
        values: 0x3 1x10 stale
    alert_rule_test:
      - {eval_time: 12m, alertname: PostroomRelayGone, exp_alerts: []}
      - eval_time: 20m
        alertname: PostroomRelayGone
        exp_alerts:
          - exp_labels: {job: j, severity: critical}
            exp_annotations:
              summary: No relay of job j answers any more.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomrelaygone

  - name: a topic waits
    interval: 1m
    input_series:
      - series: 'postroom_topic_waiting{job="j", database="shop", topic="orders"}'
        values: 0 1 1 0 1x10
    alert_rule_test:
      - {eval_time: 2m, alertname: PostroomTopicWaiting, exp_alerts: []}
      - eval_time: 10m
        alertname: PostroomTopicWaiting
        exp_alerts:
          - exp_labels: {job: j, database: shop, topic: orders, severity: critical}
            exp_annotations:
              summary: The relay of database shop cannot publish to topic orders.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomtopicwaiting

  - name: work is overdue or has no worker; a pause is a person's choice
    interval: 1m
    input_series:
      - series: 'postroom_overdue_seconds{job="j", kind="consumer", name="billing", database="shop"}'
        values: 0+60x20
      - series: 'postroom_overdue_seconds{job="j", kind="consumer", name="search", database="shop"}'
        values: 0+60x20
      - series: 'postroom_paused{job="j", kind="consumer", name="search", database="shop"}'
        values: 1x20
      - series: 'postroom_workers{job="j", kind="consumer", name="mail", database="shop"}'
        values: 1x5 0x14
      - series: 'postroom_consumer_lag_offsets{job="j", consumer="mail", database="shop"}'
        values: 7x20
      - series: 'postroom_workers{job="j", kind="consumer", name="idle", database="shop"}'
        values: 0x20
      - series: 'postroom_consumer_lag_offsets{job="j", consumer="idle", database="shop"}'
        values: 0x20
    alert_rule_test:
      - {eval_time: 5m, alertname: PostroomWorkStalled, exp_alerts: []}
      - eval_time: 15m
        alertname: PostroomWorkStalled
        exp_alerts:
          - exp_labels: {job: j, database: shop, kind: consumer, name: billing, severity: critical}
            exp_annotations:
              summary: Work of consumer billing is due and is not being done.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomworkstalled
          - exp_labels: {job: j, database: shop, kind: consumer, name: mail, severity: critical}
            exp_annotations:
              summary: Work of consumer mail is due and is not being done.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomworkstalled

  - name: the receiver of alerts fails
    interval: 1m
    input_series:
      - series: 'postroom_alert_undelivered_age_seconds{job="j", database="shop"}'
        values: 0+60x10
    alert_rule_test:
      - {eval_time: 4m, alertname: PostroomAlertsUndelivered, exp_alerts: []}
      - eval_time: 8m
        alertname: PostroomAlertsUndelivered
        exp_alerts:
          - exp_labels: {job: j, database: shop, severity: critical}
            exp_annotations:
              summary: Alerts of database shop are not reaching their receiver.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomalertsundelivered

  - name: a restored database waits
    interval: 1m
    input_series:
      - series: 'postroom_unadopted{job="j", database="shop"}'
        values: 0x3 1x5
    alert_rule_test:
      - {eval_time: 3m, alertname: PostroomUnadopted, exp_alerts: []}
      - eval_time: 6m
        alertname: PostroomUnadopted
        exp_alerts:
          - exp_labels: {job: j, database: shop, severity: critical}
            exp_annotations:
              summary: Database shop was restored, copied or moved, and waits for postroom adopt.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomunadopted

  - name: a verification finds messages missing, and then the schedule stops
    interval: 1m
    input_series:
      - series: 'postroom_unaccounted_messages{job="j", database="shop", topic="orders", consumer="billing"}'
        values: 0x3 2x5
      - series: 'postroom_verification_overdue_seconds{job="j", database="shop", topic="orders", consumer="billing"}'
        values: 0x3 4000x5
    alert_rule_test:
      - {eval_time: 3m, alertname: PostroomUnaccounted, exp_alerts: []}
      - {eval_time: 3m, alertname: PostroomVerificationStopped, exp_alerts: []}
      - eval_time: 7m
        alertname: PostroomUnaccounted
        exp_alerts:
          - exp_labels: {job: j, database: shop, topic: orders, consumer: billing, severity: critical}
            exp_annotations:
              summary: Messages of topic orders are lost or missing.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomunaccounted
      - eval_time: 7m
        alertname: PostroomVerificationStopped
        exp_alerts:
          - exp_labels: {job: j, database: shop, severity: warning}
            exp_annotations:
              summary: The scheduled verification of database shop is over an hour late.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomverificationstopped

  - name: no replica can read the database
    interval: 1m
    input_series:
      - series: 'postroom_database_up{job="j", instance="a", database="shop"}'
        values: 0x15
      - series: 'postroom_database_up{job="j", instance="b", database="shop"}'
        values: 1x5 0x9
    alert_rule_test:
      - {eval_time: 5m, alertname: PostroomDatabaseUnreadable, exp_alerts: []}
      - eval_time: 12m
        alertname: PostroomDatabaseUnreadable
        exp_alerts:
          - exp_labels: {job: j, database: shop, severity: critical}
            exp_annotations:
              summary: The gauges of database shop cannot be read.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomdatabaseunreadable

  - name: a database's outboxes share an alert, and a refused file has its own
    interval: 1m
    input_series:
      - series: 'postroom_relay_outbox_faults{job="j", instance="a", database="eu", cause="down"}'
        values: 500x10
      - series: 'postroom_relay_outbox_faults{job="j", instance="b", database="eu", cause="down"}'
        values: 500x10
      - series: 'postroom_relay_outbox_faults{job="j", instance="a", database="us", outbox="us.t1", cause="schema"}'
        values: 1x10
      - series: 'postroom_relay_outbox_faults{job="j", instance="a", database="us", outbox="(other)", cause="schema"}'
        values: 9x10
      - series: 'postroom_database_file_refused{job="j", instance="a"}'
        values: 1x10
    alert_rule_test:
      - eval_time: 5m
        alertname: PostroomOutboxFault
        exp_alerts:
          - exp_labels: {job: j, database: eu, cause: down, severity: critical}
            exp_annotations:
              summary: A relay cannot work on 500 of the outboxes in database eu (down).
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomoutboxfault
          - exp_labels: {job: j, database: us, cause: schema, severity: critical}
            exp_annotations:
              summary: A relay cannot work on 10 of the outboxes in database us (schema).
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomoutboxfault
      - eval_time: 5m
        alertname: PostroomDatabaseFileRefused
        exp_alerts:
          - exp_labels: {job: j, severity: warning}
            exp_annotations:
              summary: Job j refuses its file of databases, and runs on an earlier list.
              runbook_url: https://github.com/postroom/postroom/blob/main/docs/runbook.md#postroomdatabasefilerefused
