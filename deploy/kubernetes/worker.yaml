# A StatefulSet, because a conversation's files are on one worker and its calls must find them.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: perdure-worker
spec:
  replicas: 2
  serviceName: perdure-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: perdure-worker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: perdure-worker }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # Longer than PERDURE_DRAIN_SECONDS.
      terminationGracePeriodSeconds: 75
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
        - name: worker
          image: perdure
          # Not `command`, which would replace the image's init.
          args: [worker]
          envFrom:
            - configMapRef: { name: perdure-environment }
            - secretRef: { name: perdure }
          env:
            - name: PERDURE_HOST
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - { name: PERDURE_METRICS_ADDRESS, value: "0.0.0.0:9464" }
            # Only the API needs the admin's token, and this container runs agents' commands.
            - { name: PERDURE_TOKEN, value: "" }
          ports:
            - { name: http, containerPort: 9464 }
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
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 2Gi }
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
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: perdure-worker
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: perdure-worker }
  ports:
    - { name: http, port: 9464, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: perdure-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: perdure-worker }
