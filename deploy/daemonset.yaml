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
      annotations:
        # The default profile keeps it from the files of other containers' processes. Kubernetes
        # before 1.30 refuses the field that replaces this; later releases warn, and apply it.
        container.apparmor.security.beta.kubernetes.io/tracer: unconfined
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
            - {name: TRACER_HOST_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          resources:
            # The request is all the CPU that a busy node leaves it, and a recorder that falls
            # behind loses records. So does one that is throttled, hence no CPU limit.
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            readOnlyRootFilesystem: true
            # As for AppArmor, above.
            seLinuxOptions: {type: spc_t}
            capabilities:
              drop: [ALL]
              # Where kernel.perf_event_paranoid is above 2, add SYS_ADMIN.
              # For --probe, add SYS_ADMIN, KILL and DAC_OVERRIDE.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, SYSLOG, SYS_NICE, IPC_LOCK]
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
