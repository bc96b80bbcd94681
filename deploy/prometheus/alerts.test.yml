# promtool test rules alerts.test.yml. Each alert is quiet at the first time, and fires at the second.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - series: 'up{job="perdure-api", instance="a"}'
        values: 1x10 0x30
      - series: 'up{job="perdure-api", instance="b"}'
        values: 0x40
    alert_rule_test:
      - { alertname: PerdureNoApi, eval_time: 10m }
      - alertname: PerdureNoApi
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "No API process answers."

  - interval: 1m
    input_series:
      - series: 'up{job="perdure-worker"}'
        values: 1x10 stale
    alert_rule_test:
      - { alertname: PerdureNoWorker, eval_time: 10m }
      - alertname: PerdureNoWorker
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "No worker answers. Input is accepted, and waits."

  - interval: 1m
    input_series:
      - series: 'up{job="perdure-worker", instance="w"}'
        values: 1x10 0x30
    alert_rule_test:
      - { alertname: PerdureWorkerDown, eval_time: 14m }
      - alertname: PerdureWorkerDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: perdure-worker, instance: w }
            exp_annotations:
              summary: "w is down. Calls on its workspace will fail."

  - interval: 1m
    input_series:
      - series: 'perdure_dependency_up{dependency="store"}'
        values: 1 0 1x10 0x30
      - series: 'perdure_dependency_up{dependency="temporal"}'
        values: 1x40
    alert_rule_test:
      - { alertname: PerdureDependencyDown, eval_time: 2m }
      - alertname: PerdureDependencyDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, dependency: store }
            exp_annotations:
              summary: "A process cannot reach its dependency: store."

  - interval: 1m
    input_series:
      - series: 'perdure_outbox_age_seconds'
        values: 5x10 0+60x30
    alert_rule_test:
      - { alertname: PerdureOutboxStalled, eval_time: 10m }
      - alertname: PerdureOutboxStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "Stored input is not reaching Temporal."

  - interval: 1m
    input_series:
      - series: 'perdure_turns_total{status="completed"}'
        values: 0+10x60
      - series: 'perdure_turns_total{status="error"}'
        values: 0+1x29 30+10x30
    alert_rule_test:
      - { alertname: PerdureTurnsFailing, eval_time: 29m }
      - alertname: PerdureTurnsFailing
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "More than a fifth of turns fail."

  - interval: 1m
    input_series:
      - series: 'perdure_model_requests_total{model="m", outcome="ok"}'
        values: 0+2x60
      - series: 'perdure_model_requests_total{model="m", outcome="transient"}'
        values: 0+1x29 30+10x30
    alert_rule_test:
      - { alertname: PerdureModelFailing, eval_time: 29m }
      - alertname: PerdureModelFailing
        eval_time: 55m
        exp_alerts:
          - exp_labels: { severity: warning, model: m }
            exp_annotations:
              summary: "Most requests to m fail."

  - interval: 1m
    input_series:
      - series: 'perdure_longest_silence_seconds'
        values: 0+60x80
    alert_rule_test:
      - { alertname: PerdureConversationSilent, eval_time: 60m }
      - alertname: PerdureConversationSilent
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "A running conversation has not changed for an hour. Run perdure doctor."

  - interval: 1m
    input_series:
      - series: 'perdure_longest_wait_seconds'
        values: 0+60x250
    alert_rule_test:
      - { alertname: PerdureNobodyAnswers, eval_time: 239m }
      - alertname: PerdureNobodyAnswers
        eval_time: 245m
        exp_alerts:
          - exp_labels: { severity: info }
            exp_annotations:
              summary: "An approval or a question has waited for four hours."

  - interval: 1m
    input_series:
      - series: 'perdure_cost_usd_total{model="m"}'
        values: 0+0.5x59 30+2x60
    alert_rule_test:
      - { alertname: PerdureSpendHigh, eval_time: 59m }
      - alertname: PerdureSpendHigh
        eval_time: 100m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Models have cost more than $50 in an hour."

  - interval: 1m
    input_series:
      - series: 'perdure_webhook_posts_total{outcome="given_up"}'
        values: 0x10 1x20
      - series: 'perdure_webhook_posts_total{outcome="retried"}'
        values: 0+1x30
    alert_rule_test:
      - { alertname: PerdureWebhookLost, eval_time: 10m }
      - alertname: PerdureWebhookLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "A webhook post was given up."
