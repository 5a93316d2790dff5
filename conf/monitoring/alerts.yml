# Prometheus alert rules for every service on ha-core. docs/monitoring.md explains each.
#
# An election is the instances that share the labels `job` and `service`. Two deployments of one
# service, such as production and staging, need a scrape job each.
groups:
  - name: ranger-ha-election
    rules:
      - alert: HaNoActive
        # The first line keeps the alert firing after all instances have disappeared.
        expr: |
          group by (job, service) (last_over_time(ha_active[1d]))
          unless on (job, service) (ha_active == 1 or ha_java_leader == 1 or ha_paused == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "No instance of {{ $labels.service }} is active"
          description: "Nothing is being synced. Read the reason in each instance's console, then check ZooKeeper."

      - alert: HaTwoActive
        # Two scrapes can show the old and the new leader of one handover, but not for a minute.
        expr: sum by (job, service) (ha_active) > 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} instances of {{ $labels.service }} are active"
          description: "They are not in one election. Stop all but one, then compare their HA settings: enabled, zookeeper.connect and zookeeper.zkroot."

      - alert: HaFlapping
        # Counters reset when a process crashes, whereas terms are kept in ZooKeeper.
        expr: max by (job, service) (changes(ha_term_start_timestamp_seconds[30m])) >= 5
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} has had {{ $value }} takeovers in 30 minutes"
          description: "hactl history gives the cause of each."

      - alert: HaNoStandby
        expr: |
          max by (job, service) (ha_standbys) == 0
          unless on (job, service) ha_paused == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} has no standby"
          description: "The next failure is an outage. hactl status shows who is missing or not ready."

      - alert: HaPaused
        expr: max by (job, service) (ha_paused) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} has been paused for an hour"
          description: "If the maintenance is over, run hactl resume."

  - name: ranger-ha-instance
    rules:
      - alert: HaInstanceDown
        expr: |
          group by (job, instance, service, id) (last_over_time(ha_active[1d]))
          and on (job, instance) up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} {{ $labels.id }} does not respond"
          description: "Check the service on {{ $labels.instance }}."

      - alert: HaZooKeeperUnreachable
        expr: ha_zookeeper_connected == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} {{ $labels.id }} cannot reach ZooKeeper"
          description: "It cannot lead until it reconnects. Its console shows the error."

      - alert: HaSlowRenewals
        expr: histogram_quantile(0.9, rate(ha_lease_renewal_duration_seconds_bucket[5m])) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "ZooKeeper takes over a second to renew the lease of {{ $labels.service }}"
          description: "If the latency grows, the leader will step down. Check the disks and the network of the ensemble."

  - name: ranger-ha-cycles
    rules:
      - alert: HaStaleSync
        expr: |
          time() - ha_term_start_timestamp_seconds > 2 * ha_cycle_interval_seconds + 600
          and ha_active == 1
          unless time() - ha_last_success_timestamp_seconds <= 2 * ha_cycle_interval_seconds + 600
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.service }} has missed two cycles"
          description: "{{ $labels.id }} is active, but has had no successful cycle. Its console shows the last error."

      - alert: HaCyclesFailing
        expr: ha_last_cycle_failed == 1 and ha_active == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The cycles of {{ $labels.service }} fail"
          description: "The console of {{ $labels.id }} shows the error, and the daemon's check command tests each connection."

      - alert: HaStalled
        expr: ha_stalled == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "The work of {{ $labels.service }} {{ $labels.id }} has stalled"
          description: "A cycle has made no progress for stall.timeout.ms. Restart the instance."

      - alert: HaRemovalsHeld
        expr: ha_held_removals > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} is holding {{ $value }} removals"
          description: "More than half of the source's entries have disappeared. Repair the source or, if the removals are intended, run the command in the console."
