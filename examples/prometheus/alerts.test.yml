# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a directory that expires soon is only a warning
    interval: 1m
    input_series:
      - { series: 'stampgate_problem{job="stampgate", instance="a", code="directory-expiring"}', values: 1x40 }
    alert_rule_test:
      - { eval_time: 35m, alertname: StampgateProblem, exp_alerts: [] }
      - eval_time: 35m
        alertname: StampgateDirectory
        exp_alerts:
          - exp_labels: { job: stampgate, severity: warning, code: directory-expiring }
            exp_annotations:
              summary: The gateway reports directory-expiring. See docs/faults.md.

  - name: the gateway is down only when both replicas are
    interval: 1m
    input_series:
      - { series: 'up{job="stampgate", instance="a"}', values: 0x20 }
      - { series: 'up{job="stampgate", instance="b"}', values: 1x9 0x10 }
    alert_rule_test:
      - { eval_time: 9m, alertname: StampgateDown, exp_alerts: [] }
      - eval_time: 13m
        alertname: StampgateDown
        exp_alerts:
          - exp_labels: { job: stampgate, severity: critical }
            exp_annotations:
              summary: "No replica gives metrics. Check the processes, their database and the token."

  - name: or when there is none to scrape
    interval: 1m
    input_series: []
    alert_rule_test:
      - eval_time: 3m
        alertname: StampgateDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "No replica gives metrics. Check the processes, their database and the token."

  - name: a problem of both replicas is one alert
    interval: 1m
    input_series:
      - { series: 'stampgate_problem{job="stampgate", instance="a", code="store-full"}', values: 1x5 }
      - { series: 'stampgate_problem{job="stampgate", instance="b", code="store-full"}', values: 1x5 }
    alert_rule_test:
      - eval_time: 3m
        alertname: StampgateProblem
        exp_alerts:
          - exp_labels: { job: stampgate, severity: critical, code: store-full }
            exp_annotations:
              summary: "The gateway reports store-full. See docs/faults.md."

  - name: settings may differ while a change spreads, and no longer
    interval: 1m
    input_series:
      - { series: 'stampgate_problem{job="stampgate", instance="a", code="settings-differ"}', values: 1x2 stale }
      - { series: 'stampgate_problem{job="stampgate", instance="b", code="settings-differ"}', values: 1x10 }
    alert_rule_test:
      - { eval_time: 2m, alertname: StampgateSettingsDiffer, exp_alerts: [] }
      - { eval_time: 6m, alertname: StampgateProblem, exp_alerts: [] }
      - eval_time: 6m
        alertname: StampgateSettingsDiffer
        exp_alerts:
          - exp_labels: { job: stampgate, severity: warning, code: settings-differ, instance: b }
            exp_annotations:
              summary: "The folder of b is not the one in force. Look for reload-refused in its log."

  - name: one ready replica that both report is not two
    interval: 1m
    input_series:
      - { series: 'stampgate_replicas{job="stampgate", instance="a", state="ready"}', values: 2x14 1x15 }
      - { series: 'stampgate_replicas{job="stampgate", instance="b", state="ready"}', values: 2x14 1x15 }
    alert_rule_test:
      - { eval_time: 14m, alertname: StampgateReplicaMissing, exp_alerts: [] }
      - eval_time: 26m
        alertname: StampgateReplicaMissing
        exp_alerts:
          - exp_labels: { job: stampgate, severity: warning }
            exp_annotations:
              summary: "Fewer than two replicas are ready."

  - name: a burst does not fill the store, and steady growth does
    interval: 1m
    input_series:
      - { series: 'stampgate_store_seconds_left{job="stampgate", instance="a"}', values: 600x9 900000x29 7200x40 }
      - { series: 'stampgate_store_seconds_left{job="stampgate", instance="b"}', values: 600x9 900000x29 7200x40 }
    alert_rule_test:
      - { eval_time: 39m, alertname: StampgateStoreFilling, exp_alerts: [] }
      - eval_time: 71m
        alertname: StampgateStoreFilling
        exp_alerts:
          - exp_labels: { job: stampgate, severity: warning }
            exp_annotations:
              summary: "At this rate the store is full in 2h 0m 0s."

  - name: a peer is down once no replica sees it up
    interval: 1m
    input_series:
      - { series: 'stampgate_peer_up{job="stampgate", instance="a", peer="globex.gateway"}', values: 0x30 }
      - { series: 'stampgate_peer_up{job="stampgate", instance="b", peer="globex.gateway"}', values: 1x14 0x15 }
    alert_rule_test:
      - { eval_time: 14m, alertname: StampgatePeerDown, exp_alerts: [] }
      - eval_time: 26m
        alertname: StampgatePeerDown
        exp_alerts:
          - exp_labels: { job: stampgate, severity: warning, peer: globex.gateway }
            exp_annotations:
              summary: "globex.gateway is down. Run stampgate check."

  - name: a backlog grows old
    interval: 1m
    input_series:
      - {
          series: 'stampgate_peer_oldest_age_seconds{job="stampgate", instance="a", peer="globex.gateway"}',
          values: 0+60x20,
        }
      - {
          series: 'stampgate_peer_oldest_age_seconds{job="stampgate", instance="b", peer="globex.gateway"}',
          values: 0+60x20,
        }
    alert_rule_test:
      - { eval_time: 15m, alertname: StampgateBacklogOld, exp_alerts: [] }
      - eval_time: 16m
        alertname: StampgateBacklogOld
        exp_alerts:
          - exp_labels: { job: stampgate, severity: warning, peer: globex.gateway }
            exp_annotations:
              summary: "An envelope has waited 16m 0s for globex.gateway."

  - name: parked envelopes count once
    interval: 1m
    input_series:
      - { series: 'stampgate_peer_parked{job="stampgate", instance="a", peer="globex.gateway"}', values: 0x14 3x15 }
      - { series: 'stampgate_peer_parked{job="stampgate", instance="b", peer="globex.gateway"}', values: 0x14 3x15 }
    alert_rule_test:
      - { eval_time: 14m, alertname: StampgateEnvelopesParked, exp_alerts: [] }
      - eval_time: 26m
        alertname: StampgateEnvelopesParked
        exp_alerts:
          - exp_labels: { job: stampgate, severity: warning, peer: globex.gateway }
            exp_annotations:
              summary: "Envelopes parked for globex.gateway: 3. stampgate status says why."

  - name: a queue's parked envelopes count once
    interval: 1m
    input_series:
      - {
          series: 'stampgate_queue_parked{job="stampgate", instance="a", peer="acme.hub", queue="orders"}',
          values: 0x14 3x15,
        }
      - {
          series: 'stampgate_queue_parked{job="stampgate", instance="b", peer="acme.hub", queue="orders"}',
          values: 0x14 3x15,
        }
    alert_rule_test:
      - { eval_time: 24m, alertname: StampgateQueueParked, exp_alerts: [] }
      - eval_time: 26m
        alertname: StampgateQueueParked
        exp_alerts:
          - exp_labels: { job: stampgate, severity: warning, peer: acme.hub, queue: orders }
            exp_annotations:
              summary: "Envelopes parked in queue orders of acme.hub: 3. stampgate status says why."

  - name: a queue that nobody pulls is first old, and then abandoned instead
    interval: 1m
    input_series:
      - {
          series: 'stampgate_queue_oldest_age_seconds{job="stampgate", instance="a", peer="acme.hub", queue="orders"}',
          values: 0+60x70,
        }
      - {
          series: 'stampgate_queue_abandoned{job="stampgate", instance="a", peer="acme.hub", queue="orders"}',
          values: 0x60 1x10,
        }
      - {
          series: 'stampgate_queue_abandoned{job="stampgate", instance="b", peer="acme.hub", queue="orders"}',
          values: 0x60 1x10,
        }
    alert_rule_test:
      - { eval_time: 15m, alertname: StampgateQueueOld, exp_alerts: [] }
      - eval_time: 16m
        alertname: StampgateQueueOld
        exp_alerts:
          - exp_labels: { job: stampgate, severity: warning, peer: acme.hub, queue: orders }
            exp_annotations:
              summary: "An envelope has waited 16m 0s in queue orders of acme.hub."
      - { eval_time: 60m, alertname: StampgateQueueAbandoned, exp_alerts: [] }
      - { eval_time: 62m, alertname: StampgateQueueOld, exp_alerts: [] }
      - eval_time: 62m
        alertname: StampgateQueueAbandoned
        exp_alerts:
          - exp_labels: { job: stampgate, severity: warning, peer: acme.hub, queue: orders }
            exp_annotations:
              summary: "Nobody pulls this queue. Start its workers, or run stampgate queue delete orders --peer acme.hub."

  - name: an old loss, a new pod and a late ack are no news, and a new loss is
    interval: 1m
    input_series:
      - {
          series: 'stampgate_peer_expired_undelivered_total{job="stampgate", instance="a", peer="globex.gateway"}',
          values: 7x9 8x39 9x10,
        }
      - {
          series: 'stampgate_peer_expired_undelivered_total{job="stampgate", instance="b", peer="globex.gateway"}',
          values: _x5 7x4 8x39 9x10,
        }
      - {
          series: 'stampgate_peer_acknowledged_late_total{job="stampgate", instance="a", peer="globex.gateway"}',
          values: 0x11 1x48,
        }
      - {
          series: 'stampgate_peer_acknowledged_late_total{job="stampgate", instance="b", peer="globex.gateway"}',
          values: _x5 0x6 1x48,
        }
    alert_rule_test:
      - { eval_time: 16m, alertname: StampgateEnvelopesExpired, exp_alerts: [] }
      - { eval_time: 45m, alertname: StampgateEnvelopesExpired, exp_alerts: [] }
      - eval_time: 56m
        alertname: StampgateEnvelopesExpired
        exp_alerts:
          - exp_labels: { job: stampgate, severity: critical, peer: globex.gateway }
            exp_annotations:
              summary: "Envelopes expired before globex.gateway had them."

  - name: a broker loses messages
    interval: 1m
    input_series:
      - { series: 'stampgate_peer_dropped_total{job="stampgate", instance="a", peer="acme.hub"}', values: 4x9 5x5 }
      - { series: 'stampgate_peer_dropped_total{job="stampgate", instance="b", peer="acme.hub"}', values: _x5 4x4 5x5 }
    alert_rule_test:
      - { eval_time: 9m, alertname: StampgateMessagesDropped, exp_alerts: [] }
      - eval_time: 11m
        alertname: StampgateMessagesDropped
        exp_alerts:
          - exp_labels: { job: stampgate, severity: critical, peer: acme.hub }
            exp_annotations:
              summary: "The broker of acme.hub lost messages before the gateway had read them."

  - name: a partner's lost history is critical only if envelopes stay lost
    interval: 1m
    input_series:
      - {
          series: 'stampgate_peer_ledger_diverged{job="stampgate", instance="a", peer="globex.gateway"}',
          values: 0x4 1x10,
        }
      - {
          series: 'stampgate_peer_ledger_diverged{job="stampgate", instance="b", peer="globex.gateway"}',
          values: 0x4 1x10,
        }
      - { series: 'stampgate_peer_lost{job="stampgate", instance="a", peer="globex.gateway"}', values: _x5 0x4 2x5 }
      - { series: 'stampgate_peer_lost{job="stampgate", instance="b", peer="globex.gateway"}', values: _x5 0x4 2x5 }
    alert_rule_test:
      - { eval_time: 4m, alertname: StampgatePartnerDiverged, exp_alerts: [] }
      - eval_time: 6m
        alertname: StampgatePartnerDiverged
        exp_alerts:
          - exp_labels: { job: stampgate, severity: warning, peer: globex.gateway }
            exp_annotations:
              summary: "The ledger of globex.gateway has lost history. stampgate status says how."
      - { eval_time: 6m, alertname: StampgateEnvelopesLost, exp_alerts: [] }
      - eval_time: 12m
        alertname: StampgateEnvelopesLost
        exp_alerts:
          - exp_labels: { job: stampgate, severity: critical, peer: globex.gateway }
            exp_annotations:
              summary: "Envelopes that globex.gateway lost and that could not be sent again: 2."

  - name: a witness refuses, and one replica reports it
    interval: 1m
    input_series:
      - {
          series: 'stampgate_witness_refused{job="stampgate", instance="a", witness="globex.gateway"}',
          values: 0x4 1x15,
        }
      - { series: 'stampgate_witness_refused{job="stampgate", instance="b", witness="globex.gateway"}', values: 0x20 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StampgateWitnessRefusing, exp_alerts: [] }
      - eval_time: 16m
        alertname: StampgateWitnessRefusing
        exp_alerts:
          - exp_labels: { job: stampgate, severity: warning, witness: globex.gateway }
            exp_annotations:
              summary: "globex.gateway will not cosign our ledger. stampgate status says why."

  - name: a witness is silent only if it has something to cosign, and neither cosigns nor refuses
    interval: 1m
    input_series:
      - { series: 'stampgate_witness_entries_behind{job="stampgate", witness="away"}', values: 3x80 }
      - { series: 'stampgate_witness_cosigned_timestamp_seconds{job="stampgate", witness="away"}', values: 0x80 }
      - { series: 'stampgate_witness_entries_behind{job="stampgate", witness="busy"}', values: 3x80 }
      - { series: 'stampgate_witness_cosigned_timestamp_seconds{job="stampgate", witness="busy"}', values: 0+60x80 }
      - { series: 'stampgate_witness_entries_behind{job="stampgate", witness="idle"}', values: 0x80 }
      - { series: 'stampgate_witness_entries_behind{job="stampgate", witness="refusing"}', values: 3x80 }
      - { series: 'stampgate_witness_refused{job="stampgate", witness="refusing"}', values: 1x80 }
    alert_rule_test:
      - { eval_time: 65m, alertname: StampgateWitnessSilent, exp_alerts: [] }
      - eval_time: 75m
        alertname: StampgateWitnessSilent
        exp_alerts:
          - exp_labels: { job: stampgate, severity: warning, witness: away }
            exp_annotations:
              summary: "away has not cosigned our ledger for over an hour. stampgate status says why."

  - name: refusals count once
    interval: 1m
    input_series:
      - {
          series: 'stampgate_decisions_total{job="stampgate", instance="a", outcome="refused", code="no-route"}',
          values: 0+4x20 200+120x20,
        }
      - {
          series: 'stampgate_decisions_total{job="stampgate", instance="b", outcome="refused", code="no-route"}',
          values: 0+4x20 200+120x20,
        }
    alert_rule_test:
      - { eval_time: 20m, alertname: StampgateRefusing, exp_alerts: [] }
      - eval_time: 35m
        alertname: StampgateRefusing
        exp_alerts:
          - exp_labels: { job: stampgate, severity: warning, code: no-route }
            exp_annotations:
              summary: "Envelopes are refused as no-route, 2 a second."

  - name: a clock that is behind drifts too
    interval: 1m
    input_series:
      - {
          series: 'stampgate_peer_clock_drift_seconds{job="stampgate", instance="a", peer="globex.gateway"}',
          values: 40x14 -90x15,
        }
      - {
          series: 'stampgate_peer_clock_drift_seconds{job="stampgate", instance="b", peer="globex.gateway"}',
          values: 40x14 -90x15,
        }
    alert_rule_test:
      - { eval_time: 14m, alertname: StampgateClockDrift, exp_alerts: [] }
      - eval_time: 26m
        alertname: StampgateClockDrift
        exp_alerts:
          - exp_labels: { job: stampgate, severity: warning, peer: globex.gateway }
            exp_annotations:
              summary: "The clock of globex.gateway is 90 s from ours. At 300 s envelopes are refused."
