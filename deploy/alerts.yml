# Prometheus alert rules for kasir. They expect a scrape job named kasir, as in docs/telemetry.md.
# Every replica reports the same gauges, so those are combined with max, and counters with sum.
groups:
  - name: kasir
    rules:
      - alert: KasirDown
        expr: up{job="kasir"} == 0 or absent(up{job="kasir"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Prometheus cannot scrape kasir {{ $labels.instance }}"
          runbook: docs/runbook.md#kasirdown

      - alert: KasirDependencyMissing
        expr: kasir_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.service }} cannot reach {{ $labels.dependency }}"
          runbook: docs/runbook.md#kasirdependencymissing

      - alert: KasirGaugesUnreadable
        expr: kasir_gauges_read == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The gauges of {{ $labels.service }} cannot be read"
          runbook: docs/runbook.md#kasirgaugesunreadable

      - alert: KasirSheddingCheckouts
        expr: sum by (reason) (rate(kasir_checkouts_shed_total[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Checkouts are answered with 503 ({{ $labels.reason }})"
          runbook: docs/runbook.md#kasirsheddingcheckouts

      - alert: KasirStreamNearlyFull
        expr: max(kasir_stream_nearly_full) == 1
        labels: { severity: critical }
        annotations:
          summary: "The event stream is nearly full, and the checkout is closed"
          runbook: docs/runbook.md#kasirstreamnearlyfull

      - alert: KasirConsumerBehind
        expr: max by (consumer) (kasir_consumer_lag) > 1000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer }} is {{ $value }} events behind"
          runbook: docs/runbook.md#kasirconsumerbehind

      - alert: KasirOutboxStuck
        expr: max by (service) (kasir_outbox_age_seconds) > 60
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.service }} has events that it cannot publish"
          runbook: docs/runbook.md#kasiroutboxstuck

      - alert: KasirTimersLate
        expr: max by (service) (kasir_timer_delay_seconds) > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Timers in {{ $labels.service }} are over a minute late"
          runbook: docs/runbook.md#kasirtimerslate

      - alert: KasirStepSlow
        expr: >-
          histogram_quantile(0.95, sum by (step, le) (
            rate(kasir_step_seconds_bucket{step!~"CREATE_PAYMENT|REFUND_PAYMENT"}[5m]))) > 2.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.step }} takes {{ $value | humanizeDuration }}"
          runbook: docs/runbook.md#kasirstepslow

      - alert: KasirGatewayFailing
        expr: >-
          sum by (gateway) (rate(kasir_gateway_calls_total{outcome=~"failed|held_back"}[5m]))
          / sum by (gateway) (rate(kasir_gateway_calls_total[5m])) > 0.2
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.gateway }} fail"
          runbook: docs/runbook.md#kasirgatewayfailing

      - alert: KasirMoneyUnreconciled
        expr: max(kasir_unreconciled_payments) > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} payments may or may not have been charged"
          runbook: docs/runbook.md#kasirmoneyunreconciled

      - alert: KasirRefundOverdue
        expr: max(kasir_refunds_owed_age_seconds) > 24 * 3600
        labels: { severity: warning }
        annotations:
          summary: "A refund has stood still for {{ $value | humanizeDuration }}"
          runbook: docs/runbook.md#kasirrefundoverdue

      - alert: KasirWorkParked
        expr: max by (service, cause) (kasir_parked) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} items in {{ $labels.service }} wait for a person ({{ $labels.cause }})"
          runbook: docs/runbook.md#kasirworkparked

      - alert: KasirOrderUnsettled
        expr: max(kasir_unsettled_age_seconds) > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "An order placed {{ $value | humanizeDuration }} ago is unsettled"
          runbook: docs/runbook.md#kasirorderunsettled

      - alert: KasirSpansDropped
        expr: sum by (service) (rate(kasir_spans_total{outcome="dropped"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.service }} is dropping spans"
          runbook: docs/runbook.md#kasirspansdropped
