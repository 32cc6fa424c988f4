# One Firecracker worker on each node that has the label reprise/kvm=true. Such a node needs /dev/kvm,
# and a folder /opt/reprise with bin/firecracker, bin/jailer and an unpacked kernel package.
apiVersion: v1
kind: Namespace
metadata:
  name: reprise
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: reprise-worker
  namespace: reprise
data:
  REPRISE_TEMPORAL: temporal-frontend.temporal.svc:7233
  REPRISE_BACKEND: firecracker
  REPRISE_KERNEL: /opt/reprise/boot/vmlinuz
  REPRISE_METRICS_LISTEN: ":9464"
  REPRISE_DRAIN: 5m
  AWS_REGION: us-east-1
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: reprise-worker
  namespace: reprise
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: reprise-worker}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: reprise-worker}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      nodeSelector: {reprise/kvm: "true"}
      tolerations:
        - {key: reprise/kvm, operator: Exists}
      automountServiceAccountToken: false
      # Links to services would add REPRISE_ variables, which are read as flags.
      enableServiceLinks: false
      # This covers the drain, and a minute for the last commits.
      terminationGracePeriodSeconds: 420
      containers:
        - name: worker
          # Build it from deploy/Dockerfile.
          image: registry.example.com/reprise:latest
          args: [worker]
          envFrom:
            - configMapRef: {name: reprise-worker}
            # The store's credentials, and any keys for Temporal and for models.
            - secretRef: {name: reprise-worker}
          # The jailer needs /dev/kvm, mounts and device nodes.
          securityContext: {privileged: true}
          # Set these to what a node can spare. The worker admits episodes by them, and keeps its VMs in a
          # cgroup below the container's, with less memory, so that an OOM kill does not end the container.
          resources:
            requests: {cpu: "14", memory: 56Gi}
            limits: {cpu: "14", memory: 56Gi}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            failureThreshold: 48
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          volumeMounts:
            - {name: cache, mountPath: /var/cache/reprise}
            - {name: firecracker, mountPath: /opt/reprise, readOnly: true}
            - {name: kvm, mountPath: /dev/kvm}
      volumes:
        # Snapshots outlive the pod.
        - name: cache
          hostPath: {path: /var/cache/reprise, type: DirectoryOrCreate}
        - name: firecracker
          hostPath: {path: /opt/reprise, type: Directory}
        - name: kvm
          hostPath: {path: /dev/kvm, type: CharDevice}
