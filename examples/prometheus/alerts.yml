# Every replica reports the whole gateway's counts, so these rules take the greatest and never the sum.
groups:
  - name: stampgate
    rules:
      - alert: StampgateDown
        expr: max by (job) (up{job=~"stampgate.*"}) == 0 or absent(up{job=~"stampgate.*"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica gives metrics. Check the processes, their database and the token.

      - alert: StampgateProblem
        expr: max by (job, code) (stampgate_problem{code!~"settings-differ|directory-expiring|directory-not-fetched"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The gateway reports {{ $labels.code }}. See docs/faults.md."

      - alert: StampgateDirectory
        expr: max by (job, code) (stampgate_problem{code=~"directory-expiring|directory-not-fetched"})
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The gateway reports {{ $labels.code }}. See docs/faults.md."

      # A changed ConfigMap reaches pods a minute or two apart.
      - alert: StampgateSettingsDiffer
        expr: stampgate_problem{code="settings-differ"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The folder of {{ $labels.instance }} is not the one in force. Look for reload-refused in its log."

      # A gateway on SQLite has no such metric. Drop this rule if you run one replica on PostgreSQL.
      - alert: StampgateReplicaMissing
        expr: max by (job) (stampgate_replicas{state="ready"}) < 2
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Fewer than two replicas are ready.

      - alert: StampgateStoreFilling
        expr: min by (job) (stampgate_store_seconds_left) < 24 * 3600
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "At this rate the store is full in {{ $value | humanizeDuration }}."

      - alert: StampgatePeerDown
        expr: max by (job, peer) (stampgate_peer_up) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.peer }} is down. Run stampgate check."

      # Keep this well below your shortest ttl.
      - alert: StampgateBacklogOld
        expr: max by (job, peer) (stampgate_peer_oldest_age_seconds) > 15 * 60
        labels: { severity: warning }
        annotations:
          summary: "An envelope has waited {{ $value | humanizeDuration }} for {{ $labels.peer }}."

      - alert: StampgateEnvelopesParked
        expr: max by (job, peer) (stampgate_peer_parked) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Envelopes parked for {{ $labels.peer }}: {{ $value }}. stampgate status says why."

      # A queue's envelopes are not in its hub's counts once another of the hub's consumers has taken them.
      - alert: StampgateQueueOld
        expr: >-
          max by (job, peer, queue) (stampgate_queue_oldest_age_seconds) > 15 * 60
          unless max by (job, peer, queue) (stampgate_queue_abandoned) == 1
        labels: { severity: warning }
        annotations:
          summary: "An envelope has waited {{ $value | humanizeDuration }} in queue {{ $labels.queue }} of {{ $labels.peer }}."

      - alert: StampgateQueueParked
        expr: max by (job, peer, queue) (stampgate_queue_parked) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Envelopes parked in queue {{ $labels.queue }} of {{ $labels.peer }}: {{ $value }}. stampgate status says why."

      - alert: StampgateQueueAbandoned
        expr: max by (job, peer, queue) (stampgate_queue_abandoned) == 1
        labels: { severity: warning }
        annotations:
          summary: "Nobody pulls this queue. Start its workers, or run stampgate queue delete {{ $labels.queue }} --peer {{ $labels.peer }}."

      # One that was handed over in time and acknowledged late is no loss.
      - alert: StampgateEnvelopesExpired
        expr: >
          max by (job, peer) (
            delta((stampgate_peer_expired_undelivered_total - stampgate_peer_acknowledged_late_total)[30m:1m])
          ) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Envelopes expired before {{ $labels.peer }} had them."

      - alert: StampgateMessagesDropped
        expr: max by (job, peer) (increase(stampgate_peer_dropped_total[30m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "The broker of {{ $labels.peer }} lost messages before the gateway had read them."

      # These two last for three days, so silence them once you have heard from the partner's operator.
      - alert: StampgatePartnerDiverged
        expr: max by (job, peer) (stampgate_peer_ledger_diverged) == 1
        labels: { severity: warning }
        annotations:
          summary: "The ledger of {{ $labels.peer }} has lost history. stampgate status says how."

      - alert: StampgateEnvelopesLost
        expr: max by (job, peer) (stampgate_peer_lost) > 0
        labels: { severity: critical }
        annotations:
          summary: "Envelopes that {{ $labels.peer }} lost and that could not be sent again: {{ $value }}."

      - alert: StampgateWitnessRefusing
        expr: max by (job, witness) (stampgate_witness_refused) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.witness }} will not cosign our ledger. stampgate status says why."

      # A witness that is away, or whose refusal looks like an outage, stops cosigning without being shown as refusing.
      - alert: StampgateWitnessSilent
        expr: >-
          max by (job, witness) (stampgate_witness_entries_behind) > 0
          unless time() - max by (job, witness) (stampgate_witness_cosigned_timestamp_seconds) < 600
          unless max by (job, witness) (stampgate_witness_refused) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.witness }} has not cosigned our ledger for over an hour. stampgate status says why."

      - alert: StampgateRefusing
        expr: max by (job, code) (rate(stampgate_decisions_total{outcome="refused"}[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Envelopes are refused as {{ $labels.code }}, {{ $value | humanize }} a second."

      - alert: StampgateClockDrift
        expr: max by (job, peer) (abs(stampgate_peer_clock_drift_seconds)) > 60
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The clock of {{ $labels.peer }} is {{ $value }} s from ours. At 300 s envelopes are refused."
