apiVersion: apps/v1
kind: Deployment
metadata:
  name: perdure-api
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: perdure-api }
  template:
    metadata:
      labels: { app.kubernetes.io/name: perdure-api }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7878"
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: api
          image: perdure
          # Not `command`, which would replace the image's init.
          args: [serve, --no-worker, --host=0.0.0.0, --port=7878]
          envFrom:
            - configMapRef: { name: perdure-environment }
            - secretRef: { name: perdure }
          ports:
            - { name: http, containerPort: 7878 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          # A restart would not mend an outage of Temporal or the database, so this ignores both.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 8
          # Time for the Service to stop sending requests here.
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: project, mountPath: /project, readOnly: true }
            - { name: data, mountPath: /data/home, subPath: home }
            - { name: data, mountPath: /data/workspace, subPath: workspace }
            - { name: scratch, mountPath: /tmp, subPath: tmp }
            - { name: scratch, mountPath: /home/perdure, subPath: user }
      volumes:
        - { name: project, configMap: { name: perdure-project } }
        - { name: scratch, emptyDir: {} }
        - { name: data, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: perdure-api
spec:
  selector: { app.kubernetes.io/name: perdure-api }
  ports:
    - { name: http, port: 7878, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: perdure-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: perdure-api }
