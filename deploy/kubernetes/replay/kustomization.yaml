# Add it to an overlay's resources. It is not in the base, because it teaches the models made-up rows.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - job.yaml
