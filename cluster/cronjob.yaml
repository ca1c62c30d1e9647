# A round of retraining every night, in one pod, on Kubernetes 1.31 or later. Fill in the placeholders, then:
#   kubectl apply -f cluster/cronjob.yaml
apiVersion: batch/v1
kind: CronJob
metadata:
  name: lgcn-retrain
spec:
  schedule: 30 2 * * *
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 82800  # 23 hours, so that a stuck round cannot block the next
      backoffLimit: 6
      podFailurePolicy:
        rules:
          # Bad settings or input, which no retry mends.
          - action: FailJob
            onExitCodes: {operator: In, values: [2]}
          # An eviction uses up no retry.
          - action: Ignore
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
          # The run failed, or another holds the model folder.
          - action: Count
            onExitCodes: {operator: In, values: [1, 75]}
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 120  # time to save a checkpoint
          serviceAccountName: <SERVICE_ACCOUNT>  # with rights to the buckets
          securityContext: {runAsNonRoot: true}
          containers:
            - name: retrain
              image: <IMAGE>
              command: [lgcn-dist, retrain, <CONFIG_URL>]
              resources:
                limits: {cpu: "8", memory: 32Gi}
              volumeMounts:
                - {name: scratch, mountPath: /var/tmp}
                - {name: shared-memory, mountPath: /dev/shm}  # for Ray, with more than one worker
          volumes:
            - {name: scratch, emptyDir: {}}
            - {name: shared-memory, emptyDir: {medium: Memory}}
