# `x unless x offset 10m` catches a series' first event, which increase() cannot see.
groups:
  - name: trimtab
    rules:
      - alert: TrimtabDown
        expr: up{job="trimtab"} == 0 or absent(up{job="trimtab"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: trimtab does not answer scrapes. Agents that point at it may be down too.

      - alert: TrimtabUpstreamFailing
        expr: |
          sum by (team) (increase(trimtab_requests_total{outcome=~"upstream_error|broken"}[10m])) >= 5
          and
          sum by (team) (rate(trimtab_requests_total{outcome=~"upstream_error|broken"}[10m]))
            / sum by (team) (rate(trimtab_requests_total[10m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of the requests of {{ $labels.team }} fail at the upstream. Run `trimtab doctor`.

      - alert: TrimtabRefusing
        expr: |
          sum by (team, model) (increase(trimtab_requests_total{outcome="refused"}[10m])) >= 3
          and
          sum by (team, model) (rate(trimtab_requests_total{outcome="refused"}[10m]))
            / sum by (team, model) (rate(trimtab_requests_total[10m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the requests of {{ $labels.team }} do not fit {{ $labels.model }}. Raise its window.

      # Shadow requests dilute the prompt bill, so in a rollout only the dollars show a loss.
      - alert: TrimtabLosingMoney
        expr: |
          sum by (team, model) (increase(trimtab_prompt_cost_total{side="direct"}[1h])) > 100000
          and
          sum by (team, model) (rate(trimtab_prompt_cost_total{side="sent"}[1h]))
            / sum by (team, model) (rate(trimtab_prompt_cost_total{side="direct"}[1h])) > 1.05
          or
          sum by (team, model) (increase(trimtab_bill_usd_total{mode="enforce",side="direct"}[1h])) > 0.5
          and
          sum by (team, model) (rate(trimtab_bill_usd_total{mode="enforce",side="sent"}[1h]))
            / sum by (team, model) (rate(trimtab_bill_usd_total{mode="enforce",side="direct"}[1h])) > 1.05
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Prompts of {{ $labels.team }} on {{ $labels.model }} cost more than direct. Check `cache.breaks`.

      # By cause where the model has a price. Else by the reported hits, against the same model's last day.
      - alert: TrimtabCacheNotHitting
        expr: |
          sum by (team, model) (increase(trimtab_cause_usd_total{cause=~"uncached|prefix_changed"}[30m])) > 0.5
          and
          sum by (team, model) (rate(trimtab_cause_usd_total{cause=~"uncached|prefix_changed"}[30m]))
            / sum by (team, model) (rate(trimtab_cause_usd_total[30m])) > 0.4
          or
          sum by (team, model) (increase(trimtab_upstream_tokens_total{kind="prompt"}[30m])) > 500000
          and
          sum by (team, model) (rate(trimtab_upstream_tokens_total{kind="cache_read"}[30m]))
            / sum by (team, model) (rate(trimtab_upstream_tokens_total{kind="prompt"}[30m])) < 0.2
          and
          sum by (team, model) (rate(trimtab_upstream_tokens_total{kind="cache_read"}[1d]))
            / sum by (team, model) (rate(trimtab_upstream_tokens_total{kind="prompt"}[1d])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cache of {{ $labels.team }} on {{ $labels.model }} is not hitting. Run `trimtab why`.

      - alert: TrimtabAgentsRepeatCalls
        expr: |
          sum by (team, model) (increase(trimtab_repeated_calls_total[30m])) >= 10
          and
          sum by (team, model) (rate(trimtab_repeated_calls_total[30m]))
            / sum by (team, model) (rate(trimtab_requests_total[30m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Agents of {{ $labels.team }} keep redoing cleared calls. Raise `results.keep_last`.

      - alert: TrimtabSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(trimtab_overhead_seconds_bucket[10m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: trimtab adds over 250 ms to one request in twenty. Add workers, or check the store.

      - alert: TrimtabFailingOpen
        expr: |
          sum by (stage) (
            (trimtab_fail_opens_total{stage!="store"} unless trimtab_fail_opens_total offset 10m)
            or increase(trimtab_fail_opens_total{stage!="store"}[10m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: The stage {{ $labels.stage }} failed and was skipped. The log says where.

      - alert: TrimtabStoreFailing
        expr: sum(rate(trimtab_store_errors_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The store is failing. Requests still work, without notes and journals.

      - alert: TrimtabPolicyBroken
        expr: max by (team) (trimtab_policy_broken) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The policy file of {{ $labels.team }} does not load. Run `trimtab check`.

      - alert: TrimtabUnguardedPrompts
        expr: |
          sum by (team, route) (
            (trimtab_unguarded_prompts_total unless trimtab_unguarded_prompts_total offset 10m)
            or increase(trimtab_unguarded_prompts_total[10m])
          ) > 0
          unless on (route) trimtab_unguarded_prompts_total{route="/count_tokens"}
        labels: {severity: info}
        annotations:
          summary: Prompts of {{ $labels.team }} pass {{ $labels.route }} unguarded. The log has the fix.
