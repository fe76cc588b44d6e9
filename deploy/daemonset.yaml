# UNTESTED: this has not been run in a cluster. Its privileges and mounts have been, under Docker and crun.
#
# It keeps an idle pod on each node, to record from:
#   kubectl exec -n tracer POD -- tracer record --pod prod/web-0 -d 30s
apiVersion: v1
kind: Namespace
metadata:
  name: tracer
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tracer
  namespace: tracer
spec:
  selector:
    matchLabels: {app: tracer}
  template:
    metadata:
      labels: {app: tracer}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 5
      tolerations:
        - operator: Exists
      containers:
        - name: tracer
          image: tracer # Built from the Dockerfile, and pushed to your registry.
          command: [sleep, infinity]
          env:
            - {name: TRACER_HOST_ROOT, value: /host}
          resources:
            # No CPU limit: a recorder that is throttled loses records.
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 1Gi}
          securityContext:
            readOnlyRootFilesystem: true
            # The default profiles keep it from the files of other containers' processes.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            capabilities:
              drop: [ALL]
              # For --probe, and where kernel.perf_event_paranoid is above 2, add SYS_ADMIN.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, SYSLOG]
          volumeMounts:
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: state, mountPath: /host/run/containerd/io.containerd.runtime.v2.task, readOnly: true}
            - {name: traces, mountPath: /traces}
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # For k3s or CRI-O, take the path from docs/containers.md, here and after /host above.
        - name: state
          hostPath: {path: /run/containerd/io.containerd.runtime.v2.task, type: Directory}
        - name: traces
          emptyDir: {sizeLimit: 10Gi}
