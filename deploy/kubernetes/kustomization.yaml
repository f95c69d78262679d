# kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: trimtab
resources:
  - namespace.yaml
  - policies.yaml
  - redis.yaml
  - trimtab.yaml
images:
  # Build deploy/Dockerfile, push it to your registry, and name it here.
  - name: trimtab
    newName: trimtab
    newTag: local
