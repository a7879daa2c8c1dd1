# cellproxy as a sidecar, for Kubernetes 1.29 or later. Copy initContainers and volumes into
# your own Deployment. See docs/reference/deploying.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      containers:
        - name: app
          image: your-app
          env:
            - {name: REDIS_URL, value: "redis://127.0.0.1:6380"}
      initContainers:
        - name: cellproxy
          image: cellproxy # built from the Dockerfile, and pushed to your own registry
          restartPolicy: Always # a sidecar: it starts before the application and stops after it
          env:
            - {name: CELLPROXY_LISTEN, value: "127.0.0.1:6380"} # this pod alone
            - {name: CELLPROXY_METRICS, value: ":9380"}
            - {name: CELLPROXY_RULES, value: /etc/cellproxy/rules}
            - {name: CELLPROXY_LOG_FORMAT, value: json}
            - name: CELLPROXY_UPSTREAM
              valueFrom:
                secretKeyRef: {name: cellproxy, key: upstream}
          ports:
            - {name: limiter-metrics, containerPort: 9380}
          startupProbe:
            httpGet: {path: /healthz, port: 9380}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: 9380}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # The whole folder: a subPath mount never sees a change.
            - {name: cellproxy-rules, mountPath: /etc/cellproxy/rules, readOnly: true}
      volumes:
        - name: cellproxy-rules
          configMap: {name: cellproxy-rules}
