# Temporal, PostgreSQL and the Secret named perdure are yours to provide: see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [api.yaml, worker.yaml]

images:
  - name: perdure
    newName: registry.example.com/perdure
    newTag: 0.1.0

# Their names end in a hash of their contents, so a change rolls the pods.
configMapGenerator:
  - name: perdure-environment
    literals:
      - TEMPORAL_ADDRESS=temporal-frontend.temporal:7233
      - TEMPORAL_NAMESPACE=default
      - PERDURE_PROJECT=main
      - PERDURE_PUBLIC_URL=https://perdure.example.com
      - PERDURE_ALLOWED_HOSTS=perdure-api,perdure-api.*.svc,perdure-api.*.svc.cluster.local
      - PERDURE_DRAIN_SECONDS=60
  - name: perdure-project
    files: [perdure.toml]
