apiVersion: batch/v1
kind: Job
metadata:
  name: driftwell-replay
  labels: &labels
    app.kubernetes.io/name: driftwell
    app.kubernetes.io/component: replay
spec:
  # A try fails if Kafka is not up yet. One that fails halfway sends its rows again.
  backoffLimit: 6
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels: *labels
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: driftwell
          image: driftwell:0.3.0
          args: [replay, sine2-abrupt, --keys, "4", --rate, "500", --config, /etc/driftwell/driftwell.toml]
          envFrom:
            - configMapRef: {name: driftwell-variables}
            - secretRef: {name: driftwell-secrets, optional: true}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/driftwell, readOnly: true}
            - {name: tls, mountPath: /etc/driftwell-tls, readOnly: true}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 512Mi}
        - name: config
          configMap: {name: driftwell-config}
        - name: tls
          secret: {secretName: driftwell-tls, optional: true, defaultMode: 0440}
