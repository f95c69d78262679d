# promtool test rules tests/deploy/alerts_test.yml
rule_files:
  - ../../deploy/prometheus/alerts.yml

tests:
  - name: a dead target fires, and one missed scrape does not
    interval: 1m
    input_series:
      - {series: 'up{job="trimtab",instance="a"}', values: 1 0 1 1 0x5}
    alert_rule_test:
      - {eval_time: 2m, alertname: TrimtabDown, exp_alerts: []}
      - eval_time: 7m
        alertname: TrimtabDown
        exp_alerts:
          - exp_labels: {severity: critical, job: trimtab, instance: a}
            exp_annotations:
              summary: trimtab does not answer scrapes. Agents that point at it may be down too.

  - name: a target that has left discovery fires
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x5}
    alert_rule_test:
      - eval_time: 4m
        alertname: TrimtabDown
        exp_alerts:
          - exp_labels: {severity: critical, job: trimtab}
            exp_annotations:
              summary: trimtab does not answer scrapes. Agents that point at it may be down too.

  - name: only a team with many failures, and a large share of them, fires
    interval: 1m
    input_series:
      - {series: 'trimtab_requests_total{team="failing",model="m",outcome="upstream_error"}', values: 0+2x20}
      - {series: 'trimtab_requests_total{team="failing",model="m",outcome="rewritten"}', values: 0+8x20}
      - {series: 'trimtab_requests_total{team="busy",model="m",outcome="broken"}', values: 0+2x20}
      - {series: 'trimtab_requests_total{team="busy",model="m",outcome="rewritten"}', values: 0+100x20}
      - {series: 'trimtab_requests_total{team="idle",model="m",outcome="upstream_error"}', values: 0x10 1x10}
    alert_rule_test:
      - eval_time: 19m
        alertname: TrimtabUpstreamFailing
        exp_alerts:
          - exp_labels: {severity: warning, team: failing}
            exp_annotations:
              summary: Over 10% of the requests of failing fail at the upstream. Run `trimtab doctor`.

  - name: only a team that is often refused fires
    interval: 1m
    input_series:
      - {series: 'trimtab_requests_total{team="tight",model="m",outcome="refused"}', values: 0+1x20}
      - {series: 'trimtab_requests_total{team="tight",model="m",outcome="rewritten"}', values: 0+9x20}
      - {series: 'trimtab_requests_total{team="busy",model="m",outcome="refused"}', values: 0+1x20}
      - {series: 'trimtab_requests_total{team="busy",model="m",outcome="rewritten"}', values: 0+99x20}
    alert_rule_test:
      - eval_time: 19m
        alertname: TrimtabRefusing
        exp_alerts:
          - exp_labels: {severity: warning, team: tight, model: m}
            exp_annotations:
              summary: Over 5% of the requests of tight do not fit m. Raise its window.

  - name: a lasting loss fires; a saving, a trifle and a shadow loss do not
    interval: 1m
    input_series:
      - {series: 'trimtab_prompt_cost_total{team="losing",model="m",side="direct"}', values: 0+10000x90}
      - {series: 'trimtab_prompt_cost_total{team="losing",model="m",side="sent"}', values: 0+12000x90}
      - {series: 'trimtab_prompt_cost_total{team="saving",model="m",side="direct"}', values: 0+10000x90}
      - {series: 'trimtab_prompt_cost_total{team="saving",model="m",side="sent"}', values: 0+7000x90}
      - {series: 'trimtab_prompt_cost_total{team="tiny",model="m",side="direct"}', values: 0+10x90}
      - {series: 'trimtab_prompt_cost_total{team="tiny",model="m",side="sent"}', values: 0+20x90}
      - {series: 'trimtab_shadow_prompt_cost_total{team="trial",model="m",side="direct"}', values: 0+10000x90}
      - {series: 'trimtab_shadow_prompt_cost_total{team="trial",model="m",side="sent"}', values: 0+20000x90}
      - {series: 'trimtab_bill_usd_total{team="trial",model="m",mode="shadow",side="direct"}', values: 0+1x90}
      - {series: 'trimtab_bill_usd_total{team="trial",model="m",mode="shadow",side="sent"}', values: 0+2x90}
      - {series: 'trimtab_bill_usd_total{team="tenth",model="m",mode="shadow",side="direct"}', values: 0+90x90}
      - {series: 'trimtab_bill_usd_total{team="tenth",model="m",mode="enforce",side="direct"}', values: 0+10x90}
      - {series: 'trimtab_bill_usd_total{team="tenth",model="m",mode="enforce",side="sent"}', values: 0+12x90}
    alert_rule_test:
      - {eval_time: 20m, alertname: TrimtabLosingMoney, exp_alerts: []}
      - eval_time: 80m
        alertname: TrimtabLosingMoney
        exp_alerts:
          - exp_labels: {severity: warning, team: losing, model: m}
            exp_annotations:
              summary: Prompts of losing on m cost more than direct. Check `cache.breaks`.
          - exp_labels: {severity: warning, team: tenth, model: m}
            exp_annotations:
              summary: Prompts of tenth on m cost more than direct. Check `cache.breaks`.

  - name: only a team that repeats calls often fires
    interval: 1m
    input_series:
      - {series: 'trimtab_repeated_calls_total{team="looping",model="m"}', values: 0+2x40}
      - {series: 'trimtab_requests_total{team="looping",model="m",outcome="rewritten"}', values: 0+10x40}
      - {series: 'trimtab_repeated_calls_total{team="busy",model="m"}', values: 0+2x40}
      - {series: 'trimtab_requests_total{team="busy",model="m",outcome="rewritten"}', values: 0+100x40}
    alert_rule_test:
      - eval_time: 35m
        alertname: TrimtabAgentsRepeatCalls
        exp_alerts:
          - exp_labels: {severity: warning, team: looping, model: m}
            exp_annotations:
              summary: Agents of looping keep redoing cleared calls. Raise `results.keep_last`.

  - name: overhead fires only once it has stayed high
    interval: 1m
    input_series:
      - {series: 'trimtab_overhead_seconds_bucket{le="0.25"}', values: 0+100x30 3050+50x30}
      - {series: 'trimtab_overhead_seconds_bucket{le="1.0"}', values: 0+100x61}
      - {series: 'trimtab_overhead_seconds_bucket{le="+Inf"}', values: 0+100x61}
    alert_rule_test:
      - {eval_time: 30m, alertname: TrimtabSlow, exp_alerts: []}
      - eval_time: 60m
        alertname: TrimtabSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: trimtab adds over 250 ms to one request in twenty. Add workers, or check the store.

  - name: the very first fail-open fires, the alert clears, and a second one fires it again
    interval: 1m
    input_series:
      - {series: 'trimtab_fail_opens_total{stage="clear"}', values: _x5 1x20 2x5}
      - {series: 'trimtab_fail_opens_total{stage="store"}', values: 1+1x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: TrimtabFailingOpen, exp_alerts: []}
      - eval_time: 6m
        alertname: TrimtabFailingOpen
        exp_alerts:
          - exp_labels: {severity: warning, stage: clear}
            exp_annotations:
              summary: The stage clear failed and was skipped. The log says where.
      - {eval_time: 20m, alertname: TrimtabFailingOpen, exp_alerts: []}
      - eval_time: 28m
        alertname: TrimtabFailingOpen
        exp_alerts:
          - exp_labels: {severity: warning, stage: clear}
            exp_annotations:
              summary: The stage clear failed and was skipped. The log says where.

  - name: a lasting outage fires, and a blip does not
    interval: 1m
    input_series:
      - {series: 'trimtab_store_errors_total{operation="read"}', values: 1 2x20 3+5x15}
    alert_rule_test:
      - {eval_time: 12m, alertname: TrimtabStoreFailing, exp_alerts: []}
      - eval_time: 36m
        alertname: TrimtabStoreFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The store is failing. Requests still work, without notes and journals.

  - name: a broken file fires until it is mended
    interval: 1m
    input_series:
      - {series: 'trimtab_policy_broken{team="web"}', values: 1x5 0x5}
    alert_rule_test:
      - eval_time: 4m
        alertname: TrimtabPolicyBroken
        exp_alerts:
          - exp_labels: {severity: warning, team: web}
            exp_annotations:
              summary: The policy file of web does not load. Run `trimtab check`.
      - {eval_time: 8m, alertname: TrimtabPolicyBroken, exp_alerts: []}

  - name: the very first unguarded prompt fires
    interval: 1m
    input_series:
      - {series: 'trimtab_unguarded_prompts_total{team="web",route="/v1/messages"}', values: _x5 1x20}
      - {series: 'trimtab_unguarded_prompts_total{team="web",route="/count_tokens"}', values: _x5 1x20}
    alert_rule_test:
      - eval_time: 6m
        alertname: TrimtabUnguardedPrompts
        exp_alerts:
          - exp_labels: {severity: info, team: web, route: /v1/messages}
            exp_annotations:
              summary: Prompts of web pass /v1/messages unguarded. The log has the fix.
      - {eval_time: 20m, alertname: TrimtabUnguardedPrompts, exp_alerts: []}

  - name: a cache that stops hitting fires, with a price or without, and one that is cold for new text does not
    interval: 1m
    input_series:
      - {series: 'trimtab_cause_usd_total{team="clock",model="m",cause="prefix_changed"}', values: 0+0.1x400}
      - {series: 'trimtab_cause_usd_total{team="clock",model="m",cause="output"}', values: 0+0.02x400}
      - {series: 'trimtab_cause_usd_total{team="well",model="m",cause="uncached"}', values: 0+0.1x400}
      - {series: 'trimtab_cause_usd_total{team="well",model="m",cause="new_input"}', values: 0+1x400}
      - {series: 'trimtab_upstream_tokens_total{team="fell",model="m",kind="prompt"}', values: 0+100000x400}
      - {series: 'trimtab_upstream_tokens_total{team="fell",model="m",kind="cache_read"}', values: 0+90000x340 30600000x59}
      - {series: 'trimtab_upstream_tokens_total{team="cold",model="m",kind="prompt"}', values: 0+100000x400}
      - {series: 'trimtab_upstream_tokens_total{team="cold",model="m",kind="cache_read"}', values: 0x400}
    alert_rule_test:
      - eval_time: 395m
        alertname: TrimtabCacheNotHitting
        exp_alerts:
          - exp_labels: {severity: warning, team: clock, model: m}
            exp_annotations:
              summary: The cache of clock on m is not hitting. Run `trimtab why`.
          - exp_labels: {severity: warning, team: fell, model: m}
            exp_annotations:
              summary: The cache of fell on m is not hitting. Run `trimtab why`.
