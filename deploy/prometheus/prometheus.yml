global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: catchment
    static_configs:
      - targets: ["node-1:9464", "node-2:9464"]
