apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: driftwell
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: driftwell
      app.kubernetes.io/component: worker
