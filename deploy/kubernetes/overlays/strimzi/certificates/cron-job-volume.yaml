apiVersion: batch/v1
kind: CronJob
metadata:
  name: driftwell-backup
spec:
  jobTemplate:
    spec:
      template:
        spec:
          volumes:
            - name: tls
              secret: null
              projected:
                defaultMode: 0440
                sources:
                  # The user's own ca.crt is the clients' authority, not the brokers'.
                  - secret:
                      name: my-cluster-cluster-ca-cert
                      items: [{key: ca.crt, path: ca.crt}]
                  - secret:
                      name: driftwell
                      items: [{key: user.crt, path: user.crt}, {key: user.key, path: user.key}]
