# Prometheus rules. Give each app a job of its own; docs/operations.md says what to do for each alert.
groups:
  - name: driftwell
    rules:
      - alert: DriftwellDown
        # Silence is only noticed for a day, so that an app that was retired stops alerting.
        expr: >
          count by (namespace, job) (max_over_time(driftwell_ready[1d]))
          unless count by (namespace, job) (driftwell_ready)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No worker of {{ $labels.job }} can be scraped.

      - alert: DriftwellStalled
        expr: max_over_time(driftwell_stalled[5m]) == 1
        labels: {severity: critical}
        annotations:
          summary: Records wait for {{ $labels.instance }}, and it answers none.

      - alert: DriftwellBrokerUnreachable
        expr: driftwell_broker_reachable == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Kafka does not answer {{ $labels.instance }}.

      - alert: DriftwellNotReady
        expr: driftwell_ready == 0 and driftwell_broker_reachable == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The worker {{ $labels.instance }} has been recovering for ten minutes.

      - alert: DriftwellFallingBehind
        expr: >
          sum by (namespace, job, instance) (driftwell_lag_records)
          > 60 * sum by (namespace, job, instance) (rate(driftwell_records_total[5m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than a minute of work waits for {{ $labels.instance }}.

      - alert: DriftwellCheckpointOld
        expr: driftwell_checkpoint_age_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Partition {{ $labels.partition }} of {{ $labels.job }} has had no checkpoint for ten minutes.

      - alert: DriftwellCommitsFailing
        expr: increase(driftwell_retakes_total[5m]) > 0 and driftwell_broker_reachable == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The partitions of {{ $labels.instance }} keep going back to their last commit.

      - alert: DriftwellRejects
        expr: >
          sum by (namespace, job) (rate(driftwell_rejects_total[5m]))
          / sum by (namespace, job) (rate(driftwell_records_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} rejects {{ $value | humanizePercentage }} of its input."

      - alert: DriftwellAccuracyFell
        expr: >
          sum by (namespace, job) (increase(driftwell_correct_total[1d]))
          / sum by (namespace, job) (increase(driftwell_labels_total[1d]))
          - sum by (namespace, job) (increase(driftwell_correct_total[15m]))
          / (sum by (namespace, job) (increase(driftwell_labels_total[15m])) > 500)
          > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The accuracy of {{ $labels.job }} is more than ten points below the day's.

      - alert: DriftwellNoLabels
        expr: >
          sum by (namespace, job) (increase(driftwell_labels_total[1h])) == 0
          and sum by (namespace, job) (increase(driftwell_records_total[1h])) > 1000
          and sum by (namespace, job) (increase(driftwell_labels_total[1d])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} gets records but no more labels, so it has stopped learning."

      - alert: DriftwellInputDrift
        expr: sum by (namespace, job) (driftwell_input_breaks) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A feature of {{ $labels.job }} has changed abruptly. The input_drift event names it.

      - alert: DriftwellAbstaining
        expr: >
          sum by (namespace, job) (increase(driftwell_predictions_abstained_total[1h]))
          / sum by (namespace, job) (increase(driftwell_predictions_total[1h])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} abstains on {{ $value | humanizePercentage }} of its rows."

      - alert: DriftwellFlaggingMore
        expr: >
          sum by (namespace, job) (increase(driftwell_predictions_flagged_total[1h]) > 50)
          / sum by (namespace, job) (increase(driftwell_predictions_total[1h]))
          > 3 * sum by (namespace, job) (increase(driftwell_predictions_flagged_total[7d]))
          / sum by (namespace, job) (increase(driftwell_predictions_total[7d]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} flags over three times its usual share of rows."

      - alert: DriftwellRecallFell
        expr: >
          sum by (namespace, job) (increase(driftwell_rare_caught_total[1d]))
          / (sum by (namespace, job) (increase(driftwell_rare_labels_total[1d])) >= 30)
          < 0.5 * sum by (namespace, job) (increase(driftwell_rare_caught_total[7d]))
          / sum by (namespace, job) (increase(driftwell_rare_labels_total[7d]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The recall of the rare class of {{ $labels.job }} is under half of the week's.

      - alert: DriftwellKeyLimit
        expr: driftwell_models >= on (namespace, job, instance) group_left driftwell_max_keys
        labels: {severity: warning}
        annotations:
          summary: Partition {{ $labels.partition }} of {{ $labels.job }} has reached max_keys, so new keys get no model.
