# For a Strimzi cluster named my-cluster in the same namespace, with `simple` authorization and a listener
# on port 9093 that has `tls` authentication.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - user.yaml
configMapGenerator:
  - name: driftwell-variables
    behavior: merge
    literals:
      - DRIFTWELL_BOOTSTRAP=my-cluster-kafka-bootstrap:9093
      - DRIFTWELL_TLS_CA_FILE=/etc/driftwell-tls/ca.crt
      - DRIFTWELL_TLS_CERT_FILE=/etc/driftwell-tls/user.crt
      - DRIFTWELL_TLS_KEY_FILE=/etc/driftwell-tls/user.key
components:
  - certificates
