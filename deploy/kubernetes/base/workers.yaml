apiVersion: apps/v1
kind: Deployment
metadata:
  name: driftwell
  labels: &labels
    app.kubernetes.io/name: driftwell
    app.kubernetes.io/component: worker
spec:
  replicas: 2
  selector:
    matchLabels: *labels
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      # A worker gives its last checkpoint 20 s, after the batch in hand.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      # A Service named driftwell would add DRIFTWELL_PORT and more, which are unknown settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: driftwell
          image: driftwell:0.3.0
          args: [worker, --config, /etc/driftwell/driftwell.toml]
          env:
            - {name: DRIFTWELL_HTTP_HOST, value: 0.0.0.0}
            - {name: DRIFTWELL_HTTP_PORT, value: "8080"}
          envFrom:
            - configMapRef: {name: driftwell-variables}
            - secretRef: {name: driftwell-secrets, optional: true}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
            # Without a CPU limit, a worker sizes its thread and process pools for all of the node's cores.
            limits: {cpu: "4", memory: 3Gi}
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
