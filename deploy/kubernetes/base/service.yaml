apiVersion: v1
kind: Service
metadata:
  name: driftwell
  labels: &labels
    app.kubernetes.io/name: driftwell
    app.kubernetes.io/component: worker
spec:
  selector: *labels
  # Each worker that is asked for the dashboard reads the events for itself.
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 8080, targetPort: http}
