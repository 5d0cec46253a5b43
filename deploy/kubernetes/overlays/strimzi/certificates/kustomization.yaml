# Mounts Strimzi's certificates in the workers, the replay and the backup. Both patches name the cluster's Secret.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: volume.yaml
    target: {kind: Deployment|Job, labelSelector: app.kubernetes.io/name=driftwell}
  - path: cron-job-volume.yaml
    target: {kind: CronJob, labelSelector: app.kubernetes.io/name=driftwell}
