# Add it to an overlay's resources, for a nightly export of all models. It keeps one for each day of the week.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cron-job.yaml
