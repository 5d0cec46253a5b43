# The ACLs of docs/security.md, with those for the dashboard, lost markers, creating the topics and `forward`.
# For `forward`, also add Read on each of its sources.
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: driftwell
  labels:
    strimzi.io/cluster: my-cluster
spec:
  authentication: {type: tls}
  authorization:
    type: simple
    acls:
      - resource: {type: group, name: driftwell}
        operations: [Read]
      - resource: {type: transactionalId, name: driftwell-driftwell.examples-, patternType: prefix}
        operations: [Write]
      - resource: {type: group, name: driftwell-forward}
        operations: [Read]
      - resource: {type: transactionalId, name: driftwell-forward}
        operations: [Write]
      - resource: {type: topic, name: driftwell.examples}
        operations: [Read, Write, DescribeConfigs, Create]
      - resource: {type: topic, name: driftwell.predictions}
        operations: [Read, Write, DescribeConfigs, Create]
      - resource: {type: topic, name: driftwell.events}
        operations: [Read, Write, DescribeConfigs, Create]
      - resource: {type: topic, name: driftwell.rejects}
        operations: [Read, Write, DescribeConfigs, Create]
      - resource: {type: topic, name: driftwell-models-changelog}
        operations: [Read, Write, DescribeConfigs, Create]
      - resource: {type: topic, name: driftwell-memory-changelog}
        operations: [Read, Write, DescribeConfigs, Create]
      - resource: {type: topic, name: driftwell-windows-changelog}
        operations: [Read, Write, DescribeConfigs, Create]
