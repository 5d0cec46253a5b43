# The workers, a replay, the backup, and one Kafka node that forgets everything when its pod is deleted.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - ../../replay
  - ../../backup
  - kafka.yaml
configMapGenerator:
  - name: kafka
    envs: [kafka.env]
