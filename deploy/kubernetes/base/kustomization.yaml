# The workers alone. An overlay names the image and the Kafka; see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - workers.yaml
  - service.yaml
  - disruption-budget.yaml
# Their names end in a hash, so a change of settings rolls the workers.
configMapGenerator:
  - name: driftwell-variables
    literals:
      - DRIFTWELL_BOOTSTRAP=kafka:9092
      - DRIFTWELL_LOG_FORMAT=json
  - name: driftwell-config
    files: [driftwell.toml]
