apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: driftwell-backups
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}  # eight times the sum of driftwell_checkpoint_size_bytes
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: driftwell-backup
  labels: &labels
    app.kubernetes.io/name: driftwell
    app.kubernetes.io/component: backup
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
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
              # The file of a week ago is replaced only once the export has succeeded.
              command:
                - sh
                - -c
                - exec driftwell models export --all --config /etc/driftwell/driftwell.toml -o "/backups/`date +%A`.models"
              envFrom:
                - configMapRef: {name: driftwell-variables}
                - secretRef: {name: driftwell-secrets, optional: true}
              resources:
                requests: {cpu: 500m, memory: 2Gi}
                limits: {cpu: "2", memory: 4Gi}
              securityContext:
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
                - {name: backups, mountPath: /backups}
                - {name: config, mountPath: /etc/driftwell, readOnly: true}
                - {name: tls, mountPath: /etc/driftwell-tls, readOnly: true}
          volumes:
            - name: tmp
              emptyDir: {sizeLimit: 512Mi}
            - name: backups
              persistentVolumeClaim: {claimName: driftwell-backups}
            - name: config
              configMap: {name: driftwell-config}
            - name: tls
              secret: {secretName: driftwell-tls, optional: true, defaultMode: 0440}
