# Run with `promtool test rules alerts.test.yml`. Each rule must fire for "bad" and not for "good".
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - series: up{instance="good", job="respguard"}
        values: 1+0x300
      - series: up{instance="bad", job="respguard"}
        values: 0+0x300
    alert_rule_test:
      - alertname: RespguardDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: { instance: bad, job: respguard, severity: page }
            exp_annotations: { summary: "respguard on bad cannot be scraped" }

  - interval: 1m
    input_series:
      - series: respguard_connections_failed_total{instance="good"}
        values: 7+0x300
      - series: respguard_connections_failed_total{instance="bad"}
        values: 0+1x300
      - series: respguard_upstream_up{instance="good"}
        values: 1+0x300
      - series: respguard_upstream_up{instance="bad"}
        values: 1+0x300
    alert_rule_test:
      - alertname: RespguardTurnsClientsAway
        eval_time: 10m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations: { summary: "respguard on bad turns clients away although Redis answers" }

  - interval: 1m
    input_series:
      - series: respguard_config_error{instance="good"}
        values: 1 1 0+0x300
      - series: respguard_config_error{instance="bad"}
        values: 1+0x300
    alert_rule_test:
      - alertname: RespguardBadConfig
        eval_time: 15m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations: { summary: "The config file of bad is not in force" }

  - interval: 1m
    input_series:
      - series: respguard_rules_paused{instance="good"}
        values: 0+0x200 1+0x100
      - series: respguard_rules_paused{instance="bad"}
        values: 1+0x300
    alert_rule_test:
      - alertname: RespguardRulesPaused
        eval_time: 250m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations: { summary: "The rules of bad have been paused for hours" }

  - interval: 1m
    input_series:
      - series: respguard_history_error{instance="good"}
        values: 0+0x300
      - series: respguard_history_error{instance="bad"}
        values: 1+0x300
    alert_rule_test:
      - alertname: RespguardNoHistory
        eval_time: 15m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations: { summary: "bad cannot write its history" }

  - interval: 1m
    input_series:
      - series: respguard_notifications_total{instance="good", outcome="failed", target="chat"}
        values: 3+0x300
      - series: respguard_notifications_total{instance="bad", outcome="failed", target="chat"}
        values: 0 0 1+0x300
    alert_rule_test:
      - alertname: RespguardNotificationsLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: { instance: bad, outcome: failed, target: chat, severity: warning }
            exp_annotations: { summary: "bad gave up notifying chat" }

  - interval: 1m
    input_series:
      - series: respguard_alerts{instance="good", kind="stall", severity="page"}
        values: 0+0x300
      - series: respguard_alerts{instance="bad", kind="stall", severity="page"}
        values: 1+0x300
    alert_rule_test:
      - alertname: RespguardIncident
        eval_time: 1m
        exp_alerts:
          - exp_labels: { instance: bad, kind: stall, severity: page }
            exp_annotations: { summary: "bad has a stall alert; its page has the details" }

  - interval: 1m
    input_series:
      - series: respguard_stall_milliseconds_total{instance="good", cause="command"}
        values: 0+100x300
      - series: respguard_stall_milliseconds_total{instance="bad", cause="command"}
        values: 0+6000x300
    alert_rule_test:
      - alertname: RespguardOftenStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations: { summary: "Redis behind bad is stalled 10% of the time" }

  - interval: 1m
    input_series:
      - series: respguard_commands_total{instance="good", command="get"}
        values: 0+60000x300
      - series: respguard_commands_total{instance="bad", command="get"}
        values: 0+60000x300
      - series: respguard_command_errors_total{instance="good", command="get"}
        values: 0+600x300
      - series: respguard_command_errors_total{instance="bad", command="get"}
        values: 0+6000x300
    alert_rule_test:
      - alertname: RespguardManyErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations: { summary: "Over 5% of the replies through bad are errors" }

  - interval: 1m
    input_series:
      - series: respguard_node_ports_checksum{instance="a", upstream="good", listen_port="6380"}
        values: 7+0x300
      - series: respguard_node_ports_checksum{instance="b", upstream="good", listen_port="6380"}
        values: 7+0x300
      - series: respguard_node_ports_checksum{instance="a", upstream="bad", listen_port="6380"}
        values: 7+0x300
      - series: respguard_node_ports_checksum{instance="b", upstream="bad", listen_port="6380"}
        values: 8+0x300
    alert_rule_test:
      - alertname: RespguardNodePortsDiffer
        eval_time: 5m
        exp_alerts:
          - exp_labels: { upstream: bad, listen_port: "6380", severity: warning }
            exp_annotations: { summary: "The proxies for bad give its nodes different ports" }

  - interval: 1m
    input_series:
      - series: respguard_topology_error{instance="good"}
        values: 1 0+0x300
      - series: respguard_topology_error{instance="bad"}
        values: 1+0x300
      - series: respguard_file_error{instance="good"}
        values: 1 0+0x300
      - series: respguard_file_error{instance="bad"}
        values: 1+0x300
      - series: respguard_limit_refusals_total{instance="good", limit="max_clients"}
        values: 7+0x300
      - series: respguard_limit_refusals_total{instance="bad", limit="max_clients"}
        values: 0+1x300
    alert_rule_test:
      - alertname: RespguardCannotFollowUpstream
        eval_time: 15m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations: { summary: "bad cannot learn where the nodes or the primary are" }
      - alertname: RespguardBadCertificateOrPassword
        eval_time: 15m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations: { summary: "A changed certificate or password file of bad is not in force" }
      - alertname: RespguardAtALimit
        eval_time: 15m
        exp_alerts:
          - exp_labels: { instance: bad, limit: max_clients, severity: warning }
            exp_annotations: { summary: "bad refuses clients because of max_clients" }
