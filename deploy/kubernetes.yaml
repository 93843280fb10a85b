# Two relays for one database. Build the image from the Dockerfile, and put
# POSTROOM_DATABASE_URL and POSTROOM_BROKERS in the secret shop-relay.
apiVersion: apps/v1
kind: Deployment
metadata: { name: shop-relay }
spec:
  replicas: 2
  selector: { matchLabels: { app: shop-relay } }
  template:
    metadata: { labels: { app: shop-relay } }
    spec:
      containers:
        - name: relay
          image: postroom
          envFrom: [{ secretRef: { name: shop-relay } }]
          ports: [{ name: http, containerPort: 8080 }]
          livenessProbe: { httpGet: { path: /healthz, port: http } }
          readinessProbe: { httpGet: { path: /readyz, port: http } }
          resources: { requests: { cpu: 100m, memory: 64Mi }, limits: { memory: 128Mi } }
          securityContext: { runAsNonRoot: true, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false }
