# Scales the workers by the group's lag. It needs KEDA in the cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - scaled-object.yaml
configMapGenerator:
  - name: driftwell-variables
    behavior: merge
    # KEDA connects from its own namespace. So this name, and those that the brokers advertise, need their namespace.
    literals: [DRIFTWELL_BOOTSTRAP=kafka.kafka.svc:9092]
patches:
  # Or each apply would undo the scaling.
  - target: {kind: Deployment, name: driftwell}
    patch: '[{"op": "remove", "path": "/spec/replicas"}]'
replacements:
  - source: {kind: ConfigMap, name: driftwell-variables, fieldPath: data.DRIFTWELL_BOOTSTRAP}
    targets:
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.0.metadata.bootstrapServers]
