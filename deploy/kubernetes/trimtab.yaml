apiVersion: apps/v1
kind: Deployment
metadata:
  name: trimtab
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: trimtab}
  template:
    metadata:
      labels: {app.kubernetes.io/name: trimtab}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "11435"
    spec:
      # Otherwise the Service below sets TRIMTAB_PORT=tcp://…, which is the variable of --port.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # More than the preStop wait and TRIMTAB_DRAIN_SECONDS together.
      terminationGracePeriodSeconds: 320
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: trimtab}
      containers:
        - name: trimtab
          image: trimtab
          env:
            - {name: TRIMTAB_UPSTREAM, value: "http://ollama.ollama:11434"}
            - {name: TRIMTAB_STORE, value: "redis://redis:6379/0"}
            - {name: TRIMTAB_POLICIES, value: /etc/trimtab/policies}
            - {name: TRIMTAB_LOG_FORMAT, value: json}
            - {name: TRIMTAB_DRAIN_SECONDS, value: "300"}
            - {name: TRIMTAB_MAX_INFLIGHT_MIB, value: "256"}
            - {name: TRIMTAB_CACHE_MIB, value: "320"}
            - {name: TRIMTAB_MAX_HEAVY, value: "1"}
            # Without this Secret prompts are served, and the page and the ledger open only to a team's own keys:
            # kubectl -n trimtab create secret generic trimtab-admin --from-literal=key="$(openssl rand -hex 32)"
            - name: TRIMTAB_ADMIN_KEY
              valueFrom:
                secretKeyRef: {name: trimtab-admin, key: key, optional: true}
          ports:
            - {name: http, containerPort: 11435}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            preStop:
              # New connections keep coming until every node has dropped this pod from the Service.
              exec: {command: [sleep, "10"]}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            # 192 + TRIMTAB_CACHE_MIB + 4 * TRIMTAB_MAX_INFLIGHT_MIB + 256 * TRIMTAB_MAX_HEAVY: see docs/deployment.md.
            limits: {memory: 1792Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # No subPath: a file mounted that way never sees an edit.
            - {name: policies, mountPath: /etc/trimtab/policies, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: policies
          configMap: {name: trimtab-policies}
        - name: tmp
          emptyDir: {sizeLimit: 128Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: trimtab
  labels: {app.kubernetes.io/name: trimtab}
spec:
  selector: {app.kubernetes.io/name: trimtab}
  ports:
    - {name: http, port: 11435, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trimtab
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: trimtab}
