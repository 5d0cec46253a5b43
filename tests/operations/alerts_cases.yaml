# For `promtool test rules`. Each case lists every alert that fires.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - name: all is well
    interval: 1m
    input_series:
      - {series: 'driftwell_ready{job="app"}', values: 1x60}
      - {series: 'driftwell_stalled{job="app"}', values: 0x60}
      - {series: 'driftwell_broker_reachable{job="app"}', values: 1x60}
      - {series: 'driftwell_lag_records{job="app"}', values: 500x60}
      - {series: 'driftwell_records_total{job="app"}', values: 0+6000x60}
      - {series: 'driftwell_rejects_total{job="app"}', values: 0+6x60}
      - {series: 'driftwell_labels_total{job="app"}', values: 0+6000x60}
      - {series: 'driftwell_correct_total{job="app"}', values: 0+5400x60}
      - {series: 'driftwell_checkpoint_age_seconds{job="app"}', values: 45x60}
      - {series: 'driftwell_retakes_total{job="app"}', values: 0x40 1x19}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples: []
  - name: no input
    interval: 1m
    input_series:
      - {series: 'driftwell_ready{job="app"}', values: 1x60}
      - {series: 'driftwell_lag_records{job="app"}', values: 0x60}
      - {series: 'driftwell_records_total{job="app"}', values: 9x60}
      - {series: 'driftwell_rejects_total{job="app"}', values: 9x60}
      - {series: 'driftwell_labels_total{job="app"}', values: 0x60}
      - {series: 'driftwell_correct_total{job="app"}', values: 0x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples: []
  - name: every worker is gone
    interval: 1m
    input_series:
      - {series: 'driftwell_ready{job="app"}', values: 1x5 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="DriftwellDown"}', value: 1}
  - name: a stall that a restart has hidden
    interval: 1m
    input_series:
      - {series: 'driftwell_stalled{job="app"}', values: 0 0 1 0 0}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="DriftwellStalled"}', value: 1}
  - name: an outage is one alert
    interval: 1m
    input_series:
      - {series: 'driftwell_ready{job="app"}', values: 0x30}
      - {series: 'driftwell_broker_reachable{job="app"}', values: 0x30}
      - {series: 'driftwell_retakes_total{job="app"}', values: 0+2x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="DriftwellBrokerUnreachable"}', value: 1}
  - name: commits fail with the broker there
    interval: 1m
    input_series:
      - {series: 'driftwell_ready{job="app"}', values: 0x30}
      - {series: 'driftwell_broker_reachable{job="app"}', values: 1x30}
      - {series: 'driftwell_retakes_total{job="app"}', values: 0+2x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="DriftwellNotReady"}', value: 1}
          - {labels: '{alertname="DriftwellCommitsFailing"}', value: 1}
  - name: two minutes of work wait
    interval: 1m
    input_series:
      - {series: 'driftwell_lag_records{job="app"}', values: 12000x30}
      - {series: 'driftwell_records_total{job="app"}', values: 0+6000x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="DriftwellFallingBehind"}', value: 1}
  - name: no checkpoint
    interval: 1m
    input_series:
      - {series: 'driftwell_checkpoint_age_seconds{job="app"}', values: 0+60x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DriftwellCheckpointOld"}', value: 1}
  - name: a producer has changed its format
    interval: 1m
    input_series:
      - {series: 'driftwell_records_total{job="app"}', values: 0+6000x20}
      - {series: 'driftwell_rejects_total{job="app"}', values: 0+120x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DriftwellRejects"}', value: 1}
  - name: accuracy falls from 90% to 60%
    interval: 1m
    input_series:
      - {series: 'driftwell_labels_total{job="app"}', values: 0+1000x240}
      - {series: 'driftwell_correct_total{job="app"}', values: 0+900x200 180600+600x39}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4h
        exp_samples:
          - {labels: '{alertname="DriftwellAccuracyFell"}', value: 1}
  - name: the labels stop
    interval: 1m
    input_series:
      - {series: 'driftwell_records_total{job="app"}', values: 0+1000x100}
      - {series: 'driftwell_labels_total{job="app"}', values: 0+1000x10 10000x89}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 100m
        exp_samples:
          - {labels: '{alertname="DriftwellNoLabels"}', value: 1}
  - name: a feature breaks, and far more rows are flagged
    interval: 10m
    input_series:
      - {series: 'driftwell_input_breaks{job="app"}', values: 0x140 1x4}
      - {series: 'driftwell_predictions_total{job="app"}', values: 0+1000x145}
      - {series: 'driftwell_predictions_flagged_total{job="app"}', values: 0+10x140 1900+500x4}
    promql_expr_test:
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing"}[23h]))
        eval_time: 23h
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 24h3m
        exp_samples:
          - {labels: '{alertname="DriftwellInputDrift"}', value: 1}
          - {labels: '{alertname="DriftwellFlaggingMore"}', value: 1}
  - name: new keys get no model, and their rows abstain
    interval: 1m
    input_series:
      - {series: 'driftwell_models{job="app", partition="0"}', values: 100x60}
      - {series: 'driftwell_max_keys{job="app"}', values: 100x60}
      - {series: 'driftwell_predictions_total{job="app"}', values: 0+1000x60}
      - {series: 'driftwell_predictions_abstained_total{job="app"}', values: 0+900x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="DriftwellAbstaining"}', value: 1}
          - {labels: '{alertname="DriftwellKeyLimit"}', value: 1}
  - name: frauds are no longer caught
    interval: 1h
    input_series:
      - {series: 'driftwell_rare_labels_total{job="app"}', values: 0+10x72}
      - {series: 'driftwell_rare_caught_total{job="app"}', values: 0+8x48 385+1x23}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 48h
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 72h
        exp_samples:
          - {labels: '{alertname="DriftwellRecallFell"}', value: 1}
