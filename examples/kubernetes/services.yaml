# For publishers: the replicas that are ready. A pod that is stopping is not.
apiVersion: v1
kind: Service
metadata:
  name: stampgate
spec:
  selector: { app: stampgate }
  ports: [{ name: peers, port: 8787, targetPort: peers }]
---
# For subscribers: the same replicas. Do not add publishNotReadyAddresses, which also leads to pods that are stopping.
apiVersion: v1
kind: Service
metadata:
  name: stampgate-subscribe
spec:
  selector: { app: stampgate }
  ports: [{ name: peers, port: 8787, targetPort: peers }]
---
# For operators and Prometheus: an address for each replica. One that is not ready has the most to tell.
apiVersion: v1
kind: Service
metadata:
  name: stampgate-admin
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: stampgate }
  ports: [{ name: admin, port: 8788, targetPort: admin }]
