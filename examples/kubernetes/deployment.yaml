# Two replicas of a gateway whose stampgate.toml names a PostgreSQL `store`. See docs/containers.md.
# They are a StatefulSet because each keeps its journal of erasures on a volume of its own.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stampgate
spec:
  replicas: 2
  selector:
    matchLabels: { app: stampgate }
  serviceName: stampgate-admin
  # Neither replica waits for the other to start. An update still replaces one at a time.
  podManagementPolicy: Parallel
  template:
    metadata:
      labels: { app: stampgate }
    spec:
      # Stamps say where the gateway is. If the cluster reaches beyond its key's location, add a nodeSelector.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          # Nodes that are drained or lost do not count.
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: { app: stampgate }
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: stampgate
          image: stampgate:0.3.0 # Name the image that you have built and pushed.
          args: [serve, --listen, "0.0.0.0:8787", --admin-listen, "0.0.0.0:8788", --behind-proxy]
          env:
            - { name: STAMPGATE_JOURNAL, value: /var/lib/stampgate-journal/erased.jsonl }
          ports:
            - { name: peers, containerPort: 8787 }
            - { name: admin, containerPort: 8788 }
          # It listens only once it has opened the store, which a new release may first migrate.
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
            failureThreshold: 150
          # A full store must not take the pods out of service, because it is subscribers who empty it.
          readinessProbe:
            httpGet: { path: "/readyz?ignore=store-full", port: admin }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # Not /readyz: a restart mends neither a full store nor a database that is away.
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 10
            timeoutSeconds: 5
          # Calls still arrive until every proxy has heard that the pod is going.
          lifecycle:
            preStop:
              sleep: { seconds: 10 }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          # No subPath, since such a mount never sees a change.
          volumeMounts:
            - { name: settings, mountPath: /var/lib/stampgate, readOnly: true }
            - { name: keys, mountPath: /var/lib/stampgate/keys, readOnly: true }
            - { name: secrets, mountPath: /var/lib/stampgate/secrets, readOnly: true }
            - { name: journal, mountPath: /var/lib/stampgate-journal }
      # One ConfigMap holds the settings and the cards, so that they change together. In keys/, only .json is read.
      volumes:
        - name: settings
          configMap:
            name: stampgate
            items: [{ key: stampgate.toml, path: stampgate.toml }]
        - name: keys
          configMap: { name: stampgate }
        - name: secrets
          secret: { secretName: stampgate, defaultMode: 0440 }
  # The journal must outlive both the pod and a restore of the database. Kubernetes keeps these claims when a pod goes.
  volumeClaimTemplates:
    - metadata: { name: journal }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 1Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stampgate
spec:
  maxUnavailable: 1
  # While the database is away no pod is ready, and that should not hold up the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: stampgate }
