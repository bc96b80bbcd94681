# Every API process reports the same gauges, so those take max(). Counters take sum().
groups:
  - name: perdure
    rules:
      - alert: PerdureNoApi
        expr: absent(up{job="perdure-api"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No API process answers.

      - alert: PerdureNoWorker
        expr: absent(up{job="perdure-worker"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No worker answers. Input is accepted, and waits.

      - alert: PerdureWorkerDown
        expr: up{job="perdure-worker"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is down. Calls on its workspace will fail."

      - alert: PerdureDependencyDown
        expr: min by (dependency) (perdure_dependency_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A process cannot reach its dependency: {{ $labels.dependency }}."

      - alert: PerdureOutboxStalled
        expr: max(perdure_outbox_age_seconds) > 60
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Stored input is not reaching Temporal.

      - alert: PerdureTurnsFailing
        expr: |
          sum(increase(perdure_turns_total{status="error"}[15m])) > 3
          and
          sum(rate(perdure_turns_total{status="error"}[15m])) / sum(rate(perdure_turns_total[15m])) > 0.2
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: More than a fifth of turns fail.

      - alert: PerdureModelFailing
        expr: |
          sum by (model) (rate(perdure_model_requests_total{outcome!~"ok|interrupted"}[10m]))
          / sum by (model) (rate(perdure_model_requests_total[10m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Most requests to {{ $labels.model }} fail."

      - alert: PerdureConversationSilent
        expr: max(perdure_longest_silence_seconds) > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A running conversation has not changed for an hour. Run perdure doctor.

      - alert: PerdureNobodyAnswers
        expr: max(perdure_longest_wait_seconds) > 4 * 3600
        labels: { severity: info }
        annotations:
          summary: An approval or a question has waited for four hours.

      - alert: PerdureSpendHigh
        expr: sum(increase(perdure_cost_usd_total[1h])) > 50
        labels: { severity: warning }
        annotations:
          summary: Models have cost more than $50 in an hour.

      - alert: PerdureWebhookLost
        expr: sum(increase(perdure_webhook_posts_total{outcome="given_up"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A webhook post was given up.
