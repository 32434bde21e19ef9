# A head, and GPU workers that come and go with the demand. Needs KubeRay 1.6 or later, the
# Secret orch-s3 and the volume claim orch-data: see docs/clusters.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: orch
spec:
  rayVersion: "2.61.0"
  # KubeRay makes the token, and keeps it in a Secret with the cluster's name.
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      # The head runs the driver, and no trial.
      num-cpus: "0"
    template:
      metadata:
        annotations:
          cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
      spec:
        containers:
          - name: ray-head
            image: orch:0.2.0
            env:
              # Seconds. A GPU node takes minutes to boot and to pull the image.
              - name: ORCH_NODE_WAIT
                value: "3600"
            envFrom:
              - secretRef: {name: orch-s3}
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
            volumeMounts:
              # With no worker up, the head is where a grid's data is checked.
              - {name: data, mountPath: /data, readOnly: true}
        volumes:
          - name: data
            persistentVolumeClaim: {claimName: orch-data, readOnly: true}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: orch:0.2.0
              envFrom:
                - secretRef: {name: orch-s3}
              resources:
                requests: {cpu: "4", memory: 24Gi, nvidia.com/gpu: 1}
                limits: {cpu: "4", memory: 24Gi, nvidia.com/gpu: 1}
              volumeMounts:
                - {name: data, mountPath: /data, readOnly: true}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: orch-data, readOnly: true}
