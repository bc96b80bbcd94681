global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# The alerts and the dashboard know processes by these two job names.
scrape_configs:
  - job_name: perdure-api
    static_configs:
      - targets: ["api:7878"]
  - job_name: perdure-worker
    static_configs:
      - targets: ["worker-1:9464", "worker-2:9464"]
