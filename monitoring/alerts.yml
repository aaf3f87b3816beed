# Prometheus alert rules for respguard, which expect its scrape job to be called "respguard".
# Metrics name no keys. For alerts that do, give respguard a [[notify]] target; then keep only the
# first group, or both will tell you of the same trouble.
groups:
  - name: respguard-itself
    rules:
      - alert: RespguardDown
        expr: up{job="respguard"} == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "respguard on {{ $labels.instance }} cannot be scraped"

      - alert: RespguardTurnsClientsAway
        expr: increase(respguard_connections_failed_total[5m]) > 0 and respguard_upstream_up == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "respguard on {{ $labels.instance }} turns clients away although Redis answers"

      - alert: RespguardBadConfig
        expr: respguard_config_error == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The config file of {{ $labels.instance }} is not in force"

      - alert: RespguardAtALimit
        expr: increase(respguard_limit_refusals_total[5m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses clients because of {{ $labels.limit }}"

      - alert: RespguardBadCertificateOrPassword
        expr: respguard_file_error == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A changed certificate or password file of {{ $labels.instance }} is not in force"

      - alert: RespguardCannotFollowUpstream
        expr: respguard_topology_error == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot learn where the nodes or the primary are"

      # It matters only where a client may reach either of two proxies at one address.
      - alert: RespguardNodePortsDiffer
        expr: |
          max by (upstream, listen_port) (respguard_node_ports_checksum)
            != min by (upstream, listen_port) (respguard_node_ports_checksum)
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The proxies for {{ $labels.upstream }} give its nodes different ports"

      - alert: RespguardRulesPaused
        expr: respguard_rules_paused == 1
        for: 4h
        labels: { severity: warning }
        annotations:
          summary: "The rules of {{ $labels.instance }} have been paused for hours"

      - alert: RespguardNoHistory
        expr: respguard_history_error == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write its history"

      - alert: RespguardNotificationsLost
        expr: increase(respguard_notifications_total{outcome="failed"}[30m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} gave up notifying {{ $labels.target }}"

  - name: respguard-redis
    rules:
      # It follows the thresholds and silences of each proxy, and takes `severity` from the metric.
      - alert: RespguardIncident
        expr: respguard_alerts > 0
        annotations:
          summary: "{{ $labels.instance }} has a {{ $labels.kind }} alert; its page has the details"

      - alert: RespguardOftenStalled
        expr: sum without (cause) (rate(respguard_stall_milliseconds_total[5m])) / 1000 > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Redis behind {{ $labels.instance }} is stalled {{ $value | humanizePercentage }} of the time"

      - alert: RespguardManyErrors
        expr: |
          sum without (command) (rate(respguard_command_errors_total[5m]))
            > 0.05 * sum without (command) (rate(respguard_commands_total[5m])) + 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of the replies through {{ $labels.instance }} are errors"
