apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: driftwell
spec:
  scaleTargetRef: {name: driftwell}
  # Never none: Kafka forgets the offsets of a group that stays empty.
  minReplicaCount: 1
  maxReplicaCount: 12
  advanced:
    horizontalPodAutoscalerConfig:
      # Each change pauses every partition for a hand-over, and that raises the lag too.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 120
          policies: [{type: Pods, value: 2, periodSeconds: 180}]
        scaleDown:
          stabilizationWindowSeconds: 900
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: from-driftwell-variables
        consumerGroup: driftwell
        topic: driftwell.examples
        lagThreshold: "500000"  # for each worker: some seconds of its work
        offsetResetPolicy: earliest
