# One training run on a Ray cluster that KubeRay 1.6 or later makes for it. Fill in the placeholders, then:
#   kubectl apply -f cluster/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: lgcn-train
spec:
  entrypoint: lgcn-dist train <CONFIG_URL> cluster.address=auto cluster.workers=2
  backoffLimit: 2  # each retry gets a new cluster, and resumes from the last checkpoint
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: <RAY_VERSION>
    authOptions:
      mode: token  # KubeRay makes the token, and keeps it in a Secret
    headGroupSpec:
      # KubeRay submits the job through the dashboard, which other pods must therefore reach.
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"  # runs the driver, and no worker
        disable-usage-stats: "true"
      template:
        spec:
          serviceAccountName: <SERVICE_ACCOUNT>  # with rights to the buckets
          securityContext: {runAsNonRoot: true}
          containers:
            - name: head
              image: <IMAGE>
              env:
                - {name: RAY_JOB_STOP_WAIT_TIME_S, value: "120"}  # time to save a checkpoint
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: <SERVICE_ACCOUNT>
            securityContext: {runAsNonRoot: true}
            containers:
              - name: worker
                image: <IMAGE>
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
                volumeMounts:
                  - {name: scratch, mountPath: /var/tmp}
            volumes:
              - {name: scratch, emptyDir: {}}
