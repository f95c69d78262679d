# One key a team. Edits reach the pods with no restart.
apiVersion: v1
kind: ConfigMap
metadata:
  name: trimtab-policies
data:
  default.yaml: |
    extends: balanced
  trial.yaml: |
    # Requests to /t/trial/ go on unchanged, and the dashboard shows the would-be saving.
    mode: shadow
